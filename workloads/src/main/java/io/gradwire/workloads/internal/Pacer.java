package io.gradwire.workloads.internal;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Emulates a slower machine by enforcing a minimum time between the starts of two steps. */
final class Pacer {
  private final long paceNs;
  private long dueNs = System.nanoTime();

  Pacer(Duration pace) {
    paceNs = pace.toNanos();
  }

  void awaitTurn() {
    try {
      TimeUnit.NANOSECONDS.sleep(dueNs - System.nanoTime());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new IllegalStateException("training was interrupted", e);
    }
    dueNs = System.nanoTime() + paceNs;
  }
}
