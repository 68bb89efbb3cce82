package io.gradwire.experiments.soak;

import io.gradwire.cli.Main;
import io.gradwire.cli.launch.SiteAssignment;
import io.gradwire.cli.process.ChildJvm;
import io.gradwire.cli.process.ChildProcesses;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.cli.process.ProcessOutputReader;
import io.gradwire.cli.process.TempDirectory;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.transport.internal.UnitParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.HashMap;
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
  private static final List<String> SMALL_JVM_OPTIONS =
      List.of("-Xms16m", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData");

  /**
   * Java cannot send SIGSTOP, so a shell does. It sends SIGCONT when its standard input closes, so
   * no process stays suspended if this JVM is killed.
   */
  private static final String SUSPEND_SCRIPT =
      "trap '' TERM; kill -STOP $0; echo; read -r line; kill -CONT $0";

  /** A line of output from a process, or its exit. The exit is queued after all its lines. */
  sealed interface Event {}

  record OutputLine(int rank, String line, long atNs) implements Event {}

  record Exited(int rank, int status) implements Event {}

  private final SoakPlan plan;
  private final @Nullable SiteAssignment sites;
  private final HostPort coordinator = new HostPort(LocalPorts.LOOPBACK, LocalPorts.findFree());
  private final TempDirectory tempDirectory = new TempDirectory("gradwire-soak");
  private final ChildProcesses processes = new ChildProcesses();
  private final BlockingQueue<Event> events = new LinkedBlockingQueue<>();

  SoakProcesses(SoakPlan plan, @Nullable SiteAssignment sites) {
    this.sites = sites;
    this.plan = plan;
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
  }

  HostPort coordinator() {
    return coordinator;
  }

  Path checkpoints() {
    return tempDirectory.folder().resolve("checkpoints");
  }

  /** Starts a worker, or the coordinator. */
  Process start(int rank) {
    ProcessBuilder builder =
        rank == COORDINATOR
            ? ChildJvm.command(
                SMALL_JVM_OPTIONS,
                Main.class,
                List.of(
                    "coordinator", "--state", tempDirectory.folder().resolve("view").toString()))
            : ChildJvm.command(
                SMALL_JVM_OPTIONS,
                SoakWorker.class,
                List.of(plan.compression().toString(), checkpoints().toString()));
    Map<String, String> variables = new HashMap<>();
    variables.put("RANK", rank == COORDINATOR ? "" : Integer.toString(rank));
    variables.put("WORLD_SIZE", Integer.toString(plan.workers()));
    variables.put("GRADWIRE_MIN_MEMBERS", Integer.toString(plan.minMembers()));
    variables.put("GRADWIRE_COORDINATOR", plan.separateCoordinator() ? coordinator.toString() : "");
    variables.put("MASTER_ADDR", coordinator.host());
    variables.put("MASTER_PORT", Integer.toString(coordinator.port()));
    variables.put("GRADWIRE_JOB", "soak");
    variables.put("GRADWIRE_PEER_TIMEOUT", UnitParser.format(plan.peerTimeout()));
    variables.put("GRADWIRE_BIND", "");
    variables.put("GRADWIRE_ADVERTISE", "");
    // The Vector API is slow without the optimizing JIT compiler.
    variables.put("GRADWIRE_KERNELS", "scalar");
    variables.put("GRADWIRE_THREADS", "1");
    if (sites != null && rank != COORDINATOR) {
      variables.put("GRADWIRE_SITE", sites.nameOf(rank));
    }
    Process process = processes.start(builder, variables);
    ChildProcesses.startDaemon(() -> captureOutput(rank, process));
    return process;
  }

  private void captureOutput(int rank, Process process) {

    Consumer<String> output = line -> events.add(new OutputLine(rank, line, System.nanoTime()));
    ProcessOutputReader reader = new ProcessOutputReader();
    reader.readLines(process.getErrorStream(), output);
    reader.readLines(process.getInputStream(), output);
    try {
      int status = process.waitFor();
      reader.awaitEnd();
      events.add(new Exited(rank, status));
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  /** Stops a worker with SIGSTOP, and returns the action that lets it continue. */
  Runnable suspend(Process worker) {
    Process shell =
        processes.start(
            new ProcessBuilder("sh", "-c", SUSPEND_SCRIPT, Long.toString(worker.pid()))
                .redirectError(ProcessBuilder.Redirect.DISCARD),
            Map.of());
    try {
      shell.getInputStream().readNBytes(1);
    } catch (IOException e) {
      throw new UncheckedIOException("cannot freeze a worker: " + e.getMessage(), e);
    }
    // This closes the shell's standard input, since the script ignores SIGTERM.
    return shell::destroy;
  }

  /**
   * Returns the next event, or null after the timeout.
   *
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
    tempDirectory.close();
  }
}
