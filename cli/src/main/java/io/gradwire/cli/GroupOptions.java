package io.gradwire.cli;

import io.gradwire.Communicator;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.transport.internal.Link;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;

/** The flags that say where a command runs: in new workers, or as one rank of a job. */
final class GroupOptions {
  @Option(
      names = "--workers",
      paramLabel = "N",
      description =
          "Start N processes on this machine. Without it, this process is the rank that RANK names,"
              + " or runs alone.")
  @Nullable Integer workers;

  @Option(
      names = "--link",
      paramLabel = "LINK",
      description =
          "Emulate each worker's link: 100mbit,50ms or up=20mbit,down=100mbit,rtt=50ms,jitter=5ms."
              + " Give it once, or once for each worker.")
  List<String> links = new ArrayList<>();

  @Option(
      names = "--port",
      paramLabel = "PORT",
      description = "With --workers, the coordinator's port (default: MASTER_PORT, or a free one).")
  @Nullable Integer port;

  /** Whether this process is to start the workers. */
  boolean startsWorkers() {
    return workers != null && !OwnWorkers.isWorker();
  }

  /** Runs the command again in each of the workers, and returns their exit status. */
  int runInWorkers(CommandSpec command) throws InterruptedException {
    return OwnWorkers.run(
        command.root().commandLine().getParseResult().originalArgs(), environments());
  }

  /** Joins the job as one rank. */
  Communicator join() {
    Communicator.Builder builder = Communicator.builder();
    if (!OwnWorkers.isWorker()) {
      if (links.size() > 1 || port != null) {
        throw new IllegalArgumentException(
            "--port and a second --link go with --workers; one rank takes MASTER_PORT and its own"
                + " link");
      }
      links.forEach(builder::link);
    }
    return builder.build();
  }

  int workerCount() {
    if (workers == null) {
      throw new IllegalArgumentException("say how many processes to start, with --workers N");
    }
    return Checks.within("--workers", workers, 1, Settings.MAX_SIZE);
  }

  /** The variables of each worker. They are checked here, so that a mistake is reported once. */
  List<Map<String, String>> environments() {
    int count = workerCount();
    if (links.size() > 1 && links.size() != count) {
      throw new IllegalArgumentException(
          "--link is given %d times for %d workers; give it once, or once for each"
              .formatted(links.size(), count));
    }
    String masterPort = Integer.toString(claimPort());
    String threads =
        Integer.toString(
            Math.max(1, Math.min(8, Runtime.getRuntime().availableProcessors() / count)));
    List<Map<String, String>> all = new ArrayList<>();
    for (int rank = 0; rank < count; rank++) {
      Map<String, String> variables = new HashMap<>(System.getenv());
      variables.put("RANK", Integer.toString(rank));
      variables.put("LOCAL_RANK", Integer.toString(rank));
      variables.put("WORLD_SIZE", Integer.toString(count));
      variables.put("MASTER_ADDR", InetAddress.getLoopbackAddress().getHostAddress());
      variables.put("MASTER_PORT", masterPort);
      // The workers share this machine's cores, in ND4J and BLAS as well as here.
      variables.putIfAbsent("OMP_NUM_THREADS", threads);
      variables.putIfAbsent("GRADWIRE_THREADS", threads);
      if (!links.isEmpty()) {
        variables.put("GRADWIRE_LINK", Link.parse(links.get(rank % links.size())).toString());
      }
      all.add(variables);
    }
    Settings.read(all.get(0), Map.of());
    return all;
  }

  /** Finds a free port, or checks that the chosen one is. */
  private int claimPort() {
    String variable = System.getenv().getOrDefault("MASTER_PORT", "").strip();
    int wanted = 0;
    if (port != null) {
      wanted = Checks.within("--port", port, 1, Endpoint.MAX_PORT);
    } else if (!variable.isEmpty()) {
      wanted = Settings.port(variable);
    }
    try (ServerSocket socket = new ServerSocket(wanted, 1, InetAddress.getLoopbackAddress())) {
      return socket.getLocalPort();
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot listen on port %d (%s); stop what holds the port, or choose another with --port or MASTER_PORT"
              .formatted(wanted, e.getMessage()),
          e);
    }
  }
}
