package io.gradwire.internal.election;

import io.gradwire.internal.wire.ProtocolEnvironment;
import io.microraft.executor.RaftNodeExecutor;
import java.time.Clock;
import java.time.Instant;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.TimeUnit;

/**
 * MicroRaft's executor and clock, on a {@link ProtocolEnvironment}. MicroRaft counts its timeouts
 * in whole seconds, so one of its seconds is one heartbeat here. Its safety does not depend on
 * time.
 */
final class RaftScheduler extends Clock implements RaftNodeExecutor {
  /** Far from 0, which MicroRaft takes for "never". */
  private static final long FIRST_MILLIS = 1L << 40;

  private static final long MILLIS_PER_HEARTBEAT = 1000;

  private record Timer(long dueNs, Runnable task) {}

  private final ProtocolEnvironment environment;
  private final ElectionTiming timing;
  private final Queue<Runnable> ready = new ArrayDeque<>();
  private final List<Timer> timers = new ArrayList<>();
  private long skippedNs;

  RaftScheduler(ProtocolEnvironment environment, ElectionTiming timing) {
    this.environment = environment;
    this.timing = timing;
  }

  @Override
  public void execute(Runnable task) {
    ready.add(task);
  }

  @Override
  public void submit(Runnable task) {
    ready.add(task);
  }

  /** Adds jitter, since MicroRaft's own is shorter than a slow link's round trip. */
  @Override
  public void schedule(Runnable task, long delay, TimeUnit unit) {
    double heartbeats = (double) unit.toMillis(delay) / MILLIS_PER_HEARTBEAT;
    double delayNs =
        heartbeats * (double) timing.heartbeatNs() * (1 + environment.randomFraction() / 2);
    timers.add(new Timer(environment.nowNs() + (long) delayNs, task));
  }

  void runReadyTasks() {
    for (Runnable task = ready.poll(); task != null; task = ready.poll()) {
      task.run();
    }
  }

  /** Runs the timers that are due within this time. */
  void runTimers(long aheadNs) {
    long untilNs = environment.nowNs() + aheadNs;
    timers.removeIf(timer -> timer.dueNs <= untilNs && ready.add(timer.task));
    runReadyTasks();
  }

  /** Makes the last heartbeat look too old, without running any timer. */
  void skipSilence() {
    skippedNs += timing.silenceNs() + timing.heartbeatNs();
  }

  @Override
  public long millis() {
    return FIRST_MILLIS
        + (environment.nowNs() + skippedNs)
            / Math.max(1, timing.heartbeatNs() / MILLIS_PER_HEARTBEAT);
  }

  @Override
  public Instant instant() {
    return Instant.ofEpochMilli(millis());
  }

  @Override
  public ZoneId getZone() {
    return ZoneOffset.UTC;
  }

  @Override
  public Clock withZone(ZoneId zone) {
    return this;
  }
}
