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
 * Describes the parameter servers to start on this machine.
 * @param links each server's emulated link, or an empty string for none
 * @param state the parent of the servers' state folders, or null to keep no state
 * @param jvmOptions default JVM options, which this JVM's own options override
 * @param variables environment variables that override this process's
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

  /** Builds the command that starts one server. Port 0 means any free port. */
  ProcessBuilder command(int index, int port) {
    List<String> words =
        new ArrayList<>(List.of("server", "--bind", new Endpoint(Ports.LOOPBACK, port).toString()));
    if (state != null) {
      words.addAll(List.of("--state", state.resolve("server-" + index).toString()));
    }
    words.addAll(flags);
    List<String> options = new ArrayList<>(jvmOptions);
    // The workers report normal progress, so the servers log only problems.
    options.addAll(Main.WARNINGS_ONLY);
    ProcessBuilder builder = new ProcessBuilder(OwnWorkers.command(options, Main.class, words));
    // Any values of these variables are meant for the workers.
    Stream.of(Variable.RANK, Variable.SITE, Variable.SITE_LINK, Variable.LINK_FILE)
        .forEach(variable -> builder.environment().remove(variable.key()));
    builder.environment().put(Variable.LINK.key(), links.get(index));
    // Extra kernel threads would only compete with the workers for this machine's cores.
    builder.environment().putIfAbsent(Variable.THREADS.key(), "1");
    builder.environment().putAll(variables);
    return builder;
  }
}
