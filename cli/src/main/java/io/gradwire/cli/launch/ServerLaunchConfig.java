package io.gradwire.cli.launch;

import io.gradwire.cli.Main;
import io.gradwire.cli.process.ChildJvm;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.compress.internal.kernel.AcceleratorLoader;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.SettingKey;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Describes the parameter servers to start on this machine.
 *
 * @param links each server's emulated link, or an empty string for none
 * @param state the parent of the servers' state folders, or null to keep no state
 * @param jvmOptions default JVM options, which this JVM's own options override
 * @param variables environment variables that override this process's
 */
public record ServerLaunchConfig(
    List<String> links,
    @Nullable Path state,
    List<String> jvmOptions,
    Map<String, String> variables,
    List<String> flags) {
  /** JVM options that make a child process log only warnings and errors. */
  private static final List<String> WARNINGS_ONLY_OPTIONS =
      Stream.of("io.gradwire", AcceleratorLoader.class.getName())
          .map(logger -> "-Dorg.slf4j.simpleLogger.log." + logger + "=warn")
          .toList();

  static final ServerLaunchConfig NONE = new ServerLaunchConfig(List.of(), null);

  public ServerLaunchConfig(List<String> links, @Nullable Path state) {
    this(links, state, List.of(ChildJvm.VECTOR_API_OPTION), Map.of(), List.of());
  }

  int count() {
    return links.size();
  }

  /** Builds the command that starts one server. Port 0 means any free port. */
  ProcessBuilder command(int index, int port) {
    List<String> arguments =
        new ArrayList<>(
            List.of("server", "--bind", new HostPort(LocalPorts.LOOPBACK, port).toString()));
    if (state != null) {
      arguments.addAll(List.of("--state", state.resolve("server-" + index).toString()));
    }
    arguments.addAll(flags);
    List<String> options = new ArrayList<>(jvmOptions);
    // The workers report normal progress, so the servers log only problems.
    options.addAll(WARNINGS_ONLY_OPTIONS);
    ProcessBuilder builder = ChildJvm.command(options, Main.class, arguments);
    // Any values of these variables are meant for the workers.
    Stream.of(SettingKey.RANK, SettingKey.SITE, SettingKey.SITE_LINK, SettingKey.LINK_FILE)
        .forEach(settingKey -> builder.environment().remove(settingKey.key()));
    builder.environment().put(SettingKey.LINK.key(), links.get(index));
    // Extra kernel threads would only compete with the workers for this machine's cores.
    builder.environment().putIfAbsent(SettingKey.THREADS.key(), "1");
    builder.environment().putAll(variables);
    return builder;
  }
}
