package io.gradwire.cli.launch;

import io.gradwire.cli.Main;
import io.gradwire.cli.process.ChildProcesses;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.cli.process.ProcessOutputReader;
import io.gradwire.cli.service.ServerCommand;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.regex.Matcher;
import java.util.stream.Collectors;

/**
 * Starts and restarts parameter servers on loopback, one process each. They exit when this process
 * does.
 */
public final class LocalServerProcesses implements AutoCloseable {
  /** Generous, because a server loads all its saved state before it listens. */
  private static final Duration START_TIMEOUT = Duration.ofMinutes(5);

  /** A process that is killed by a signal exits with this status plus the signal's number. */
  private static final int SIGNAL_STATUS_BASE = 128;

  /** The job stops when a server dies again after this many restarts in a row. */
  private static final int MAX_RESTARTS = 5;

  /** A server that has run for this long has recovered, so its restarts are counted anew. */
  private static final Duration RECOVERY_TIME = Duration.ofMinutes(10);

  /**
   * One process of a server.
   *
   * @param port completes once the server listens, or with 0 if it exits before that
   */
  private record ServerProcess(
      Process process, ProcessOutputReader output, CompletableFuture<Integer> port) {
    /** Waits for the exit and the last messages, and returns the exit status. */
    int awaitExit() throws InterruptedException {
      int status = process.waitFor();
      output.awaitEnd();
      return status;
    }
  }

  private final ServerLaunchConfig plan;
  private final ChildProcesses processes = new ChildProcesses();
  private final List<ServerProcess> servers = new CopyOnWriteArrayList<>();
  private final List<Integer> ports = new ArrayList<>();

  /** Starts the servers, and returns once all of them are listening. */
  public LocalServerProcesses(ServerLaunchConfig plan) throws InterruptedException {
    this.plan = plan;
    try {
      for (int index = 0; index < plan.count(); index++) {
        servers.add(start(index, 0));
      }
      for (int index = 0; index < plan.count(); index++) {
        ports.add(awaitPort(index));
      }
    } finally {
      if (ports.size() < plan.count()) {
        close();
      }
    }
  }

  @SuppressWarnings("FutureReturnValueIgnored") // Completing a future cannot fail.
  private ServerProcess start(int index, int requestedPort) {
    Process process = processes.start(plan.command(index, requestedPort), Map.of());
    CompletableFuture<Integer> port = new CompletableFuture<>();
    ProcessOutputReader output = new ProcessOutputReader();
    output.forwardErrors(process);
    output.readLines(
        process.getInputStream(),
        line -> {
          Matcher listening = ServerCommand.LISTENING_LINE.matcher(line);
          if (listening.find()) {
            port.complete(Integer.parseInt(listening.group(1)));
          }
        });
    process.onExit().thenRun(() -> port.complete(0));
    return new ServerProcess(process, output, port);
  }

  private int awaitPort(int index) throws InterruptedException {
    ServerProcess server = servers.get(index);
    try {
      int port = server.port.get(START_TIMEOUT.toSeconds(), TimeUnit.SECONDS);
      if (port != 0) {
        return port;
      }
    } catch (ExecutionException | TimeoutException e) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "server %d did not start listening within %s; try gradwire server by itself",
              index,
              UnitParser.format(START_TIMEOUT)),
          e);
    }
    int status = server.awaitExit();
    String message = "server " + index + " exited with status " + status + " before it listened";
    throw status == Main.BAD_INPUT
        ? new IllegalArgumentException(message)
        : new IllegalStateException(message);
  }

  /** The servers' addresses, in the format of {@code GRADWIRE_SERVERS}. */
  public String addresses() {
    return ports.stream()
        .map(port -> new HostPort(LocalPorts.LOOPBACK, port).toString())
        .collect(Collectors.joining(","));
  }

  /** Kills a server with SIGKILL, and returns once it has been restarted. */
  public void killAndRestart(int index) throws InterruptedException {
    // Kill through the handle, because Process's own method also closes its streams.
    process(index).toHandle().destroyForcibly();
    process(index).waitFor();
    restart(index);
  }

  public Process process(int index) {
    return servers.get(index).process;
  }

  /** Restarts an exited server on the same port, and returns once it is listening. */
  private void restart(int index) throws InterruptedException {
    servers.set(index, start(index, ports.get(index)));
    awaitPort(index);
  }

  /**
   * Starts monitoring the servers. One that is killed by a signal is restarted if it has a state
   * folder.
   *
   * @param stopJob runs when a server has exited and cannot be restarted
   */
  void supervise(Runnable stopJob) {
    for (int index = 0; index < plan.count(); index++) {
      int server = index;
      processes.report(
          String.format(
              Locale.ROOT,
              "server %d is process %d, on port %d",
              index,
              process(index).pid(),
              ports.get(index)));
      ChildProcesses.startDaemon(
          () -> {
            processes.report(restartUntilLost(server) + ", so the job has stopped");
            stopJob.run();
          });
    }
  }

  /** Restarts a server each time it is killed. When that is useless, returns the reason. */
  private String restartUntilLost(int index) {
    try {
      int restarts = 0;
      while (true) {
        long startNs = System.nanoTime();
        int status = servers.get(index).awaitExit();
        if (System.nanoTime() - startNs >= RECOVERY_TIME.toNanos()) {
          restarts = 0;
        }
        String message = "server " + index + " exited with status " + status;
        if (status < SIGNAL_STATUS_BASE) {
          return message;
        } else if (plan.state() == null) {
          return message + " and its tensors are lost (--state DIR keeps them)";
        } else if (restarts == MAX_RESTARTS) {
          return message
              + " after "
              + restarts
              + " restarts in a row (see its messages and memory)";
        }
        restarts++;
        restart(index);
        processes.report(
            String.format(
                Locale.ROOT,
                "%s; after a restart, server %d is process %d",
                message,
                index,
                process(index).pid()));
      }
    } catch (InterruptedException | RuntimeException e) {
      return String.valueOf(e.getMessage());
    }
  }

  @Override
  public void close() {
    processes.close();
  }
}
