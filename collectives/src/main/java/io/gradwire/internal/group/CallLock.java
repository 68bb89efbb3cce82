package io.gradwire.internal.group;

import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Lets one public call of a communicator run at a time, and lets another thread leave or close
 * between two calls.
 */
final class CallLock {
  /** Fair, so that a thread that waits to leave goes before the training thread's next call. */
  private final ReentrantLock lock = new ReentrantLock(true);

  private final AtomicInteger priorityWaiters = new AtomicInteger();
  private volatile @Nullable String endReason;

  /** Makes every later call fail with this reason. */
  void end(String reason) {
    endReason = reason;
  }

  boolean hasEnded() {
    return endReason != null;
  }

  /** Throws if {@link #endReason} has been called. */
  void requireOpen() {
    String reason = endReason;
    if (reason != null) {
      throw new IllegalStateException(reason);
    }
  }

  /** Runs one public call. Throws if another thread is inside a call. */
  <T> T call(Supplier<T> body) {
    if (priorityWaiters.get() > 0) {
      lock.lock();
    } else if (!lock.tryLock()) {
      if (priorityWaiters.get() == 0) {
        throw new IllegalStateException(
            endReason != null
                ? endReason
                : "another thread is inside a call of this communicator; make one call at a time,"
                    + " in the same order on every rank");
      }
      lock.lock();
    }
    try {
      requireOpen();
      return body.get();
    } finally {
      lock.unlock();
    }
  }

  /** Waits for any running call, and then runs an action that must not overlap one. */
  void runBetweenCalls(Runnable action) {
    lock.lock();
    try {
      action.run();
    } finally {
      lock.unlock();
    }
  }

  /**
   * Runs an action before any further call. Returns empty if the running call outlasts the timeout.
   */
  <T> Optional<T> runBeforeNextCall(Duration timeout, Supplier<T> action)
      throws InterruptedException {
    priorityWaiters.incrementAndGet();
    try {
      if (!lock.tryLock(timeout.toNanos(), TimeUnit.NANOSECONDS)) {
        return Optional.empty();
      }
      try {
        return Optional.of(action.get());
      } finally {
        lock.unlock();
      }
    } finally {
      priorityWaiters.decrementAndGet();
    }
  }
}
