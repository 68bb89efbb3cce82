package io.gradwire.cli.launch;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.cli.Main;
import io.gradwire.cli.process.ChildJvm;
import io.gradwire.cli.process.ChildProcesses;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.cli.process.ProcessOutputReader;
import io.gradwire.cli.process.TempDirectory;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.telemetry.TraceFile;
import java.net.URLEncoder;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.IntFunction;
import java.util.function.Predicate;
import picocli.CommandLine.Model.CommandSpec;

/**
 * A job that the launcher runs on this machine: the workers, any parameter servers, and a
 * coordinator unless the environment names one.
 *
 * @param environments each rank's variables, except the addresses that {@link #run} adds
 * @param settings the settings of rank 0
 * @param port the port for the hosted coordinator, or 0 for any free port
 */
public record LocalJobLauncher(
    List<Map<String, String>> environments,
    WorkerSettings settings,
    int port,
    int restarts,
    ServerLaunchConfig servers) {
  /** The command that runs {@code gradwire} with these arguments as a worker. */
  public static ProcessBuilder workerCommand(List<String> arguments) {
    return ChildJvm.command(List.of(ChildJvm.VECTOR_API_OPTION), Main.class, arguments);
  }

  /**
   * Runs the command that was given to this process in each worker, and returns the exit status.
   */
  public int runSameCommand(CommandSpec command) throws InterruptedException {
    List<String> arguments = command.root().commandLine().getParseResult().originalArgs();
    ProcessOutputReader errors = new ProcessOutputReader();
    try {
      return run(
          workerCommand(arguments).redirectOutput(ProcessBuilder.Redirect.INHERIT),
          errors::forwardErrors);
    } finally {
      errors.awaitEnd();
    }
  }

  /**
   * Runs a command once for each rank, and returns the job's exit status.
   *
   * @param onStart called with each process that is started, including restarts
   */
  public int run(ProcessBuilder command, Consumer<Process> onStart) throws InterruptedException {
    Path trace = settings.telemetry().trace();
    if (trace != null) {
      TraceFile.prepare(trace, true);
    }
    // These close in reverse order, so workers that are being stopped can still leave their group.
    try (TempDirectory linkFiles = new TempDirectory("gradwire-links");
        LauncherCoordinator coordinator = new LauncherCoordinator(settings, port);
        LocalServerProcesses serverProcesses = new LocalServerProcesses(servers);
        ChildProcesses processes = new ChildProcesses()) {
      serverProcesses.supervise(processes::close);
      Map<String, String> addresses =
          Map.of(
              SettingKey.COORDINATOR.key(), coordinator.describeAddresses(),
              SettingKey.MASTER_PORT.key(), Integer.toString(masterPort()));
      IntFunction<Process> starter =
          rank -> {
            Map<String, String> variables = new HashMap<>(environments.get(rank));
            variables.putAll(addresses);
            if (servers.count() > 0) {
              variables.put(SettingKey.SERVERS.key(), serverProcesses.addresses());
            }
            shareLinkWithinSite(variables, linkFiles);
            Process worker = processes.start(command, variables);
            onStart.accept(worker);
            return worker;
          };
      return new WorkerSupervisor(
              processes, coordinator, starter, settings.size(), settings.minMembers(), restarts)
          .run();
    }
  }

  /** Gives a worker the file through which its site shares an emulated link, unless it has one. */
  private static void shareLinkWithinSite(Map<String, String> variables, TempDirectory files) {
    Predicate<SettingKey> isSet = key -> !variables.getOrDefault(key.key(), "").isBlank();
    if (isSet.test(SettingKey.SITE)
        && isSet.test(SettingKey.LINK)
        && !isSet.test(SettingKey.LINK_FILE)) {
      String name = URLEncoder.encode(variables.get(SettingKey.SITE.key()), UTF_8) + ".link";
      variables.put(SettingKey.LINK_FILE.key(), files.folder().resolve(name).toString());
    }
  }

  /** A MASTER_PORT that no coordinator uses, for programs that hold their own rendezvous on it. */
  private int masterPort() {
    return settings.embeddedCoordinator() || port == 0 || port == settings.coordinator().port()
        ? LocalPorts.findFree()
        : port;
  }
}
