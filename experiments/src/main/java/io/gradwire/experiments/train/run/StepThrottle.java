package io.gradwire.experiments.train.run;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Emulates a slower machine by enforcing a minimum time between the starts of two steps. */
final class StepThrottle {
  private final long minStepNs;
  private long dueNs = System.nanoTime();

  StepThrottle(Duration minStepTime) {
    minStepNs = minStepTime.toNanos();
  }

  void awaitNextStep() {
    try {
      TimeUnit.NANOSECONDS.sleep(dueNs - System.nanoTime());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new IllegalStateException("training was interrupted", e);
    }
    dueNs = System.nanoTime() + minStepNs;
  }
}
