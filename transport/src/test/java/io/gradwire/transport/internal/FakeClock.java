package io.gradwire.transport.internal;

import java.util.Comparator;
import java.util.PriorityQueue;
import java.util.SplittableRandom;

/** A clock whose timers fire up to 0.2 ms late, as real ones do. */
public final class FakeClock implements TimerClock {
  private record Timer(long dueNs, Runnable action) {}

  private final PriorityQueue<Timer> timers =
      new PriorityQueue<>(Comparator.comparingLong(Timer::dueNs));
  private final SplittableRandom random = new SplittableRandom(1);
  private long nowNs;

  @Override
  public long nowNs() {
    return nowNs;
  }

  @Override
  public void schedule(long delayNs, Runnable action) {
    timers.add(new Timer(nowNs + delayNs + random.nextInt(200_000), action));
  }

  /** Returns when no timer is left. */
  public void runAll() {
    while (!timers.isEmpty()) {
      Timer next = timers.remove();
      nowNs = next.dueNs;
      next.action.run();
    }
  }
}
