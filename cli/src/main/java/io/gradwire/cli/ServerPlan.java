package io.gradwire.cli;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Variable;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Parameter servers to start on this machine.
 *
 * @param links each server's emulated link, or an empty text for none
 * @param state holds a folder for each server
 * @param jvmOptions those of this JVM prevail over them
 * @param variables prevail over this process's
 */
record ServerPlan(
    List<String> links,
    @Nullable Path state,
    List<String> jvmOptions,
    Map<String, String> variables,
    List<String> flags) {
  static final ServerPlan NONE = new ServerPlan(List.of(), null);

  ServerPlan(List<String> links, @Nullable Path state) {
    this(links, state, List.of(OwnWorkers.VECTORS), Map.of(), List.of());
  }

  int count() {
    return links.size();
  }

  /** Port 0 is any. */
  ProcessBuilder command(int index, int port) {
    List<String> words =
        new ArrayList<>(List.of("server", "--bind", new Endpoint(Ports.LOOPBACK, port).toString()));
    if (state != null) {
      words.addAll(List.of("--state", state.resolve("server-" + index).toString()));
    }
    words.addAll(flags);
    List<String> options = new ArrayList<>(jvmOptions);
    // What goes well is the workers' to tell.
    options.addAll(Main.WARNINGS_ONLY);
    ProcessBuilder builder = new ProcessBuilder(OwnWorkers.command(options, Main.class, words));
    // Whatever these say here is meant for the workers.
    Stream.of(Variable.RANK, Variable.SITE, Variable.SITE_LINK, Variable.LINK_FILE)
        .forEach(variable -> builder.environment().remove(variable.key()));
    builder.environment().put(Variable.LINK.key(), links.get(index));
    // Threads of its own would only compete with the workers for this machine's cores.
    builder.environment().putIfAbsent(Variable.THREADS.key(), "1");
    builder.environment().putAll(variables);
    return builder;
  }
}
