package io.gradwire.cli.launch;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.cli.Main;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.cli.process.ProcessGroup;
import io.gradwire.cli.process.SelfLauncher;
import io.gradwire.cli.service.ServerCommand;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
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

  /** One incarnation of a server. */
  private record ServerProcess(Process process, Thread errorForwarder) {}

  private final ServerLaunchConfig plan;
  private final ProcessGroup processes = new ProcessGroup();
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

  private ServerProcess start(int index, int port) {
    Process process = processes.start(plan.command(index, port), Map.of());
    return new ServerProcess(process, SelfLauncher.forwardErrors(process));
  }

  private int awaitPort(int index) throws InterruptedException {
    ServerProcess server = servers.get(index);
    FutureTask<Optional<Matcher>> line =
        new FutureTask<>(
            () ->
                server
                    .process
                    .inputReader(UTF_8)
                    .lines()
                    .map(ServerCommand.LISTENING_LINE::matcher)
                    .filter(Matcher::find)
                    .findFirst());
    SelfLauncher.startDaemon(
        () -> {
          line.run();
          // Options such as -Xlog may make the server print more, and a full pipe would block it.
          SelfLauncher.drain(server.process.getInputStream());
        });
    try {
      Optional<Matcher> found = line.get(START_TIMEOUT.toSeconds(), TimeUnit.SECONDS);
      if (found.isPresent()) {
        return Integer.parseInt(found.get().group(1));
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
    int status = server.process.waitFor();
    server.errorForwarder.join(SelfLauncher.DRAIN_TIMEOUT_MS);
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

  public Process process(int index) {
    return servers.get(index).process;
  }

  /** Restarts an exited server on the same port, and returns once it is listening. */
  public void restart(int index) throws InterruptedException {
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
      report(
          String.format(
              Locale.ROOT,
              "server %d is process %d, on port %d",
              index,
              process(index).pid(),
              ports.get(index)));
      SelfLauncher.startDaemon(
          () -> {
            report(restartUntilLost(server) + ", so the job has stopped");
            stopJob.run();
          });
    }
  }

  /** Restarts a server each time it is killed. When that is not possible, returns the reason. */
  private String restartUntilLost(int index) {
    try {
      while (true) {
        int status = process(index).waitFor();
        servers.get(index).errorForwarder.join(SelfLauncher.DRAIN_TIMEOUT_MS);
        String message = "server " + index + " exited with status " + status;
        if (status < SIGNAL_STATUS_BASE) {
          return message;
        } else if (plan.state() == null) {
          return message + " and its tensors are lost (--state DIR keeps them)";
        }
        restart(index);
        report(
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

  private void report(String message) {
    if (!processes.isClosed()) {
      System.err.println("gradwire: " + message);
    }
  }

  @Override
  public void close() {
    processes.close();
  }
}
