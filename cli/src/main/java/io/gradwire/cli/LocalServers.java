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

/** Parameter servers on loopback, each in a process of its own. They end with this process. */
final class LocalServers implements AutoCloseable {
  /** A server reads all its state before it listens. */
  private static final Duration TIME_TO_START = Duration.ofMinutes(5);

  /** A process that a signal has ended has this status, plus the signal's number. */
  private static final int SIGNALLED = 128;

  /** One life of a server. */
  private record Life(Process process, Thread relay) {}

  private final ServerPlan plan;
  private final ProcessGroup processes = new ProcessGroup();
  private final List<Life> lives = new CopyOnWriteArrayList<>();
  private final List<Integer> ports = new ArrayList<>();

  /** Returns once all of them listen. */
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
          // Options such as -Xlog may make it print more, and a full pipe would stop it.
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
              "server %d has not said within %s that it listens; try gradwire server by itself",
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

  /** As {@code GRADWIRE_SERVERS} lists them. */
  String addresses() {
    return ports.stream()
        .map(port -> new Endpoint(Ports.LOOPBACK, port).toString())
        .collect(Collectors.joining(","));
  }

  Process process(int index) {
    return lives.get(index).process;
  }

  /** Starts a server that has ended again, on its port, and returns once it listens. */
  void restart(int index) throws InterruptedException {
    lives.set(index, start(index, ports.get(index)));
    awaitPort(index);
  }

  /**
   * From now on restarts each server that a signal ends, if it has a state to start from.
   *
   * @param stopJob runs when a server is gone for good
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

  /** Returns why the server is gone for good. */
  private String outlive(int index) {
    try {
      while (true) {
        int status = process(index).waitFor();
        lives.get(index).relay.join(OwnWorkers.DRAIN_MS);
        String news = "server " + index + " exited with status " + status;
        if (status < SIGNALLED) {
          return news;
        } else if (plan.state() == null) {
          return news + " and took its tensors along (--state DIR keeps them)";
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
