package io.gradwire.experiments.bench;

import io.gradwire.Communicator;
import io.gradwire.cli.process.ChildProcesses;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.compress.Compression;
import io.gradwire.experiments.report.MeasurementGatherer;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.trust.KeyIdentity;
import java.lang.management.CompilationMXBean;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.IntConsumer;
import java.util.stream.IntStream;

/**
 * Warms up the JIT compiler for {@code bench allreduce} by making many calls. A training job is
 * fully compiled within minutes, but a benchmark of a few calls would time the interpreter and the
 * compiler.
 *
 * <p>A group on loopback makes the calls itself. Over a slow link that would take too long, so each
 * worker runs a private loopback group that the measured group does not see.
 */
final class JitWarmUp {
  private static final int LENGTH = 1024;
  private static final int CALLS = 600;

  /**
   * A call with this many elements is reduced by owners in many chunks, which runs different code.
   */
  private static final int LONG_LENGTH = 200_000;

  private static final int LONG_CALLS = 80;
  private static final long POLL_MS = 100;
  private static final int MAX_POLLS = 50;

  /** Compiling one method can take a second, and its time is counted only when it finishes. */
  private static final Duration IDLE_WINDOW = Duration.ofSeconds(2);

  private static final Duration MAX_DURATION = Duration.ofSeconds(40);
  private static final int IDLE_PERCENT = 3;

  private JitWarmUp() {}

  /**
   * Returns when the compiler has gone idle, or after a time limit. All members must call it.
   *
   * @param maxElements the number of elements in the longest call that will be timed
   */
  static void run(Communicator world, Compression compression, long maxElements)
      throws InterruptedException {
    WorkerSettings settings = GroupCommunicator.of(world).settings();
    boolean slowLink = isEmulated(settings) || !settings.coordinator().isLoopback();
    if (isTrueOnAnyRank(world, slowLink)) {
      runInPrivateGroup(compression, settings, maxElements);
    } else {
      runInWorld(world, compression, (int) Math.min(LONG_LENGTH, maxElements));
    }
  }

  private static boolean isEmulated(WorkerSettings settings) {
    return settings.transport().link() != null || settings.transport().site().innerLink() != null;
  }

  /**
   * Starts with few calls in a batch, because a loopback address may be a tunnel to a slow link.
   */
  private static void runInWorld(Communicator world, Compression compression, int length) {
    long endNs = System.nanoTime() + MAX_DURATION.toNanos();
    int calls = 1;
    while (true) {
      long startNs = System.nanoTime();
      long beforeMs = compilingMillis();
      do {
        long batchNs = System.nanoTime();
        AllReduceBenchmarkResult.measure(world, compression, length, 0, calls);
        AllReduceBenchmarkResult.measure(world, compression, LENGTH, 0, calls);
        if (!isTrueOnAnyRank(world, System.nanoTime() - batchNs > IDLE_WINDOW.toNanos() / 4)) {
          calls *= 2;
        }
      } while (!isTrueOnAnyRank(world, System.nanoTime() - startNs > IDLE_WINDOW.toNanos()));
      boolean busy = compilingMillis() - beforeMs > IDLE_WINDOW.toMillis() * IDLE_PERCENT / 100;
      if (!isTrueOnAnyRank(world, busy) || isTrueOnAnyRank(world, System.nanoTime() - endNs > 0)) {
        return;
      }
    }
  }

  private static boolean isTrueOnAnyRank(Communicator world, boolean local) {
    return MeasurementGatherer.ofCollectives(world).sum(local ? 1 : 0)[0] > 0;
  }

  private static long compilingMillis() {
    CompilationMXBean compiler = ManagementFactory.getCompilationMXBean();
    return compiler == null || !compiler.isCompilationTimeMonitoringSupported()
        ? 0
        : compiler.getTotalCompilationTime();
  }

  private static void runInPrivateGroup(
      Compression compression, WorkerSettings original, long maxElements)
      throws InterruptedException {
    // Run twice, because closing a group takes new branches that deoptimize some compiled code.
    runGroup(
        compression, original, maxElements >= LONG_LENGTH, !original.coordinator().isLoopback());
    runGroup(compression, original, maxElements >= LONG_LENGTH, false);
    long before = -POLL_MS;
    for (int poll = 0; poll < MAX_POLLS && cpuMillis() - before > POLL_MS / 10; poll++) {
      before = cpuMillis();
      Thread.sleep(POLL_MS);
    }
  }

  private static long cpuMillis() {
    return ProcessHandle.current().info().totalCpuDuration().orElse(Duration.ZERO).toMillis();
  }

  private static void runGroup(
      Compression compression, WorkerSettings original, boolean includeLongCalls, boolean striped) {
    // Three members take all the branches that a larger group does.
    int size = Math.min(3, original.size());
    Map<String, String> environment =
        new HashMap<>(
            Map.of("WORLD_SIZE", Integer.toString(size), "MASTER_ADDR", LocalPorts.LOOPBACK));
    environment.put("MASTER_PORT", Integer.toString(LocalPorts.findFree()));
    environment.put("GRADWIRE_JOB", "warm-up " + ProcessHandle.current().pid());
    environment.put("GRADWIRE_KERNELS", original.kernels().backend());
    environment.put("GRADWIRE_LINK", isEmulated(original) ? "1gbit,0.2ms" : "");
    if (original.transport().trust().identity() != null) {
      environment.put("GRADWIRE_SECRET", KeyIdentity.newSecret());
    }
    environment.put("GRADWIRE_CONNECTIONS", striped ? "2" : "1");
    IntConsumer member =
        rank -> {
          WorkerSettings settings =
              WorkerSettings.read(environment, Map.of(SettingKey.RANK, Integer.toString(rank)));
          try (Communicator group = GroupCommunicator.join(settings, ChannelProvider.tcp())) {
            if (includeLongCalls) {
              AllReduceBenchmarkResult.measure(group, compression, LONG_LENGTH, 0, LONG_CALLS);
            }
            AllReduceBenchmarkResult.measure(group, compression, LENGTH, 0, CALLS);
          }
        };
    List<CompletableFuture<Void>> others =
        IntStream.range(1, size)
            .mapToObj(
                rank ->
                    CompletableFuture.runAsync(
                        () -> member.accept(rank), ChildProcesses::startDaemon))
            .toList();
    member.accept(0);
    others.forEach(CompletableFuture::join);
  }
}
