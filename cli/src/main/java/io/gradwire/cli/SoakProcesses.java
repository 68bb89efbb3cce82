package io.gradwire.cli;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Variable;
import io.gradwire.transport.internal.Quantities;
import io.gradwire.workloads.internal.soak.SoakPlan;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Starts the soak test's workers and coordinator, and puts their output and exits in one queue. */
final class SoakProcesses implements AutoCloseable {
  /** The pseudo-rank of the coordinator. */
  static final int COORDINATOR = -1;

  /** These JVMs live for only seconds, and many of them share a few cores. */
  private static final List<String> SMALL_JVM =
      List.of("-Xms16m", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData");

  /** A line of output from a process, or its exit. The exit is queued after all its lines. */
  sealed interface Event {}

  /** A line of a worker's standard output. */
  record Said(int rank, String line, long atNs) implements Event {}

  /** A line of a worker's standard error, or any line from the coordinator. */
  record Logged(int rank, String line, long atNs) implements Event {}

  record Exited(int rank, int status) implements Event {}

  private final SoakPlan plan;
  private final @Nullable Sites sites;
  private final Endpoint coordinator = new Endpoint(Ports.LOOPBACK, Ports.free());
  private final Scratch scratch = new Scratch("gradwire-soak");
  private final ProcessGroup processes = new ProcessGroup();
  private final BlockingQueue<Event> events = new LinkedBlockingQueue<>();

  SoakProcesses(SoakPlan plan, @Nullable Sites sites) {
    this.sites = sites;
    this.plan = plan;
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
  }

  Endpoint coordinator() {
    return coordinator;
  }

  Path checkpoints() {
    return scratch.folder().resolve("checkpoints");
  }

  /** Starts a worker, or the coordinator. */
  Process start(int rank) {
    List<String> command =
        rank == COORDINATOR
            ? OwnWorkers.command(
                SMALL_JVM,
                Main.class,
                List.of("coordinator", "--state", scratch.folder().resolve("view").toString()))
            : OwnWorkers.command(
                SMALL_JVM,
                SoakWorker.class,
                List.of(plan.compression().toString(), checkpoints().toString()));
    ProcessBuilder builder = new ProcessBuilder(command);
    if (sites != null && rank != COORDINATOR) {
      builder.environment().put(Variable.SITE.key(), sites.nameOf(rank));
    }
    Process process =
        processes.start(
            builder,
            Map.of(
                "RANK",
                rank == COORDINATOR ? "" : Integer.toString(rank),
                "WORLD_SIZE",
                Integer.toString(plan.workers()),
                "GRADWIRE_MIN_MEMBERS",
                Integer.toString(plan.minMembers()),
                "GRADWIRE_COORDINATOR",
                coordinator.toString(),
                "GRADWIRE_JOB",
                "soak",
                "GRADWIRE_PEER_TIMEOUT",
                Quantities.format(plan.peerTimeout()),
                "GRADWIRE_BIND",
                "",
                "GRADWIRE_ADVERTISE",
                "",
                // The Vector API is slow without the optimizing JIT compiler.
                "GRADWIRE_KERNELS",
                "scalar",
                "GRADWIRE_THREADS",
                "1"));
    OwnWorkers.background(() -> follow(rank, process));
    return process;
  }

  private void follow(int rank, Process process) {
    Consumer<String> log = line -> events.add(new Logged(rank, line, System.nanoTime()));
    Thread errors = OwnWorkers.background(() -> read(process.errorReader(UTF_8), log));
    read(
        process.inputReader(UTF_8),
        rank == COORDINATOR ? log : line -> events.add(new Said(rank, line, System.nanoTime())));
    try {
      errors.join();
      events.add(new Exited(rank, process.waitFor()));
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private static void read(BufferedReader stream, Consumer<String> sink) {
    try (stream) {
      stream.lines().forEach(sink);
    } catch (IOException | UncheckedIOException e) {
      sink.accept("lost its output: " + e.getMessage());
    }
  }

  Freeze freeze(Process worker) {
    return new Freeze(worker, processes);
  }

  /**
   * Returns the next event, or null after the timeout.
   * @throws IllegalStateException if this JVM is shutting down
   */
  @Nullable Event poll(long timeoutMs) throws InterruptedException {
    Event event = events.poll(timeoutMs, TimeUnit.MILLISECONDS);
    if (processes.isClosed()) {
      throw new IllegalStateException("the soak was stopped before its end");
    }
    return event;
  }

  @Override
  public synchronized void close() {
    processes.kill();
    scratch.close();
  }
}
