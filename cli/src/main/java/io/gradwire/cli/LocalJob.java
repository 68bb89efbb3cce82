package io.gradwire.cli;

import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.settings.Variable;
import io.gradwire.internal.watch.TraceFile;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.IntFunction;

/**
 * A job that the launcher runs on this machine: the workers, any parameter servers, and a coordinator unless the environment names one.
 * @param environments each rank's variables, except the addresses that {@link #run} adds
 * @param settings the settings of rank 0
 * @param port the port for the hosted coordinator, or 0 for any free port
 */
record LocalJob(
    List<Map<String, String>> environments,
    Settings settings,
    int port,
    int restarts,
    ServerPlan servers) {
  /**
   * Runs a command once for each rank, and returns the job's exit status.
   * @param started called with each process that is started, including restarts
   */
  int run(ProcessBuilder command, Consumer<Process> started) throws InterruptedException {
    Path trace = settings.watching().trace();
    if (trace != null) {
      TraceFile.prepare(trace, true);
    }
    // These close in reverse order, so workers that are being stopped can still leave their group.
    try (LinkFiles linkFiles = new LinkFiles();
        JobCoordinator coordinator = coordinator();
        LocalServers running = new LocalServers(servers);
        ProcessGroup processes = new ProcessGroup()) {
      running.supervise(processes::close);
      Map<String, String> addresses =
          Map.of(
              Variable.COORDINATOR.key(), coordinator.address().toString(),
              Variable.MASTER_PORT.key(), Integer.toString(masterPort()));
      IntFunction<Process> starter =
          rank -> {
            Map<String, String> variables = new HashMap<>(environments.get(rank));
            variables.putAll(addresses);
            if (servers.count() > 0) {
              variables.put(Variable.SERVERS.key(), running.addresses());
            }
            linkFiles.provide(variables);
            Process worker = processes.start(command, variables);
            started.accept(worker);
            return worker;
          };
      return new Supervisor(
              processes, coordinator, starter, settings.size(), settings.minMembers(), restarts)
          .run();
    }
  }

  private JobCoordinator coordinator() {
    return settings.embedded()
        ? new HostedCoordinator(port, settings.transport())
        : new ExternalCoordinator(settings.coordinator(), settings.transport().trust());
  }

  /** A MASTER_PORT that no coordinator uses, for programs that hold their own rendezvous on it. */
  private int masterPort() {
    return settings.embedded() || port == 0 || port == settings.coordinator().port()
        ? Ports.free()
        : port;
  }
}
