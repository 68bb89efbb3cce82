package io.gradwire.cli;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.transport.internal.Quantities;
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

/** Starts and restarts parameter servers on loopback, one process each. They exit when this process does. */
final class LocalServers implements AutoCloseable {
  /** Generous, because a server loads all its saved state before it listens. */
  private static final Duration TIME_TO_START = Duration.ofMinutes(5);

  /** A process that is killed by a signal exits with this status plus the signal's number. */
  private static final int SIGNALLED = 128;

  /** One incarnation of a server. */
  private record Life(Process process, Thread relay) {}

  private final ServerPlan plan;
  private final ProcessGroup processes = new ProcessGroup();
  private final List<Life> lives = new CopyOnWriteArrayList<>();
  private final List<Integer> ports = new ArrayList<>();

  /** Starts the servers, and returns once all of them are listening. */
  LocalServers(ServerPlan plan) throws InterruptedException {
    this.plan = plan;
    try {
      for (int index = 0; index < plan.count(); index++) {
        lives.add(start(index, 0));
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

  private Life start(int index, int port) {
    Process process = processes.start(plan.command(index, port), Map.of());
    return new Life(process, OwnWorkers.relayErrors(process));
  }

  private int awaitPort(int index) throws InterruptedException {
    Life life = lives.get(index);
    FutureTask<Optional<Matcher>> line =
        new FutureTask<>(
            () ->
                life.process
                    .inputReader(UTF_8)
                    .lines()
                    .map(ServerCommand.LISTENING::matcher)
                    .filter(Matcher::find)
                    .findFirst());
    OwnWorkers.background(
        () -> {
          line.run();
          // Options such as -Xlog may make the server print more, and a full pipe would block it.
          OwnWorkers.drain(life.process.getInputStream());
        });
    try {
      Optional<Matcher> found = line.get(TIME_TO_START.toSeconds(), TimeUnit.SECONDS);
      if (found.isPresent()) {
        return Integer.parseInt(found.get().group(1));
      }
    } catch (ExecutionException | TimeoutException e) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "server %d did not start listening within %s; try gradwire server by itself",
              index,
              Quantities.format(TIME_TO_START)),
          e);
    }
    int status = life.process.waitFor();
    life.relay.join(OwnWorkers.DRAIN_MS);
    String news = "server " + index + " exited with status " + status + " before it listened";
    throw status == Main.BAD_INPUT
        ? new IllegalArgumentException(news)
        : new IllegalStateException(news);
  }

  /** The servers' addresses, in the format of {@code GRADWIRE_SERVERS}. */
  String addresses() {
    return ports.stream()
        .map(port -> new Endpoint(Ports.LOOPBACK, port).toString())
        .collect(Collectors.joining(","));
  }

  Process process(int index) {
    return lives.get(index).process;
  }

  /** Restarts an exited server on the same port, and returns once it is listening. */
  void restart(int index) throws InterruptedException {
    lives.set(index, start(index, ports.get(index)));
    awaitPort(index);
  }

  /**
   * Starts monitoring the servers. One that is killed by a signal is restarted if it has a state folder.
   * @param stopJob runs when a server has exited and cannot be restarted
   */
  void supervise(Runnable stopJob) {
    for (int index = 0; index < plan.count(); index++) {
      int server = index;
      say(
          String.format(
              Locale.ROOT,
              "server %d is process %d, on port %d",
              index,
              process(index).pid(),
              ports.get(index)));
      OwnWorkers.background(
          () -> {
            say(outlive(server) + ", so the job has stopped");
            stopJob.run();
          });
    }
  }

  /** Restarts a server each time it is killed. When that is not possible, returns the reason. */
  private String outlive(int index) {
    try {
      while (true) {
        int status = process(index).waitFor();
        lives.get(index).relay.join(OwnWorkers.DRAIN_MS);
        String news = "server " + index + " exited with status " + status;
        if (status < SIGNALLED) {
          return news;
        } else if (plan.state() == null) {
          return news + " and its tensors are lost (--state DIR keeps them)";
        }
        restart(index);
        say(
            String.format(
                Locale.ROOT,
                "%s; after a restart, server %d is process %d",
                news,
                index,
                process(index).pid()));
      }
    } catch (InterruptedException | RuntimeException e) {
      return String.valueOf(e.getMessage());
    }
  }

  private void say(String news) {
    if (!processes.isClosed()) {
      System.err.println("gradwire: " + news);
    }
  }

  @Override
  public void close() {
    processes.close();
  }
}
