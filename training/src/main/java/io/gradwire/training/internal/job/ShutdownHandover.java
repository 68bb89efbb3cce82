package io.gradwire.training.internal.job;

import io.gradwire.Communicator;
import java.time.Duration;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A shutdown hook that asks the training thread to save and leave, and keeps the JVM alive until it
 * has. If that thread is stuck in a batch or waits for the others, the hook leaves without it.
 */
final class ShutdownHandover implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(ShutdownHandover.class);

  /** Shorter than the 30 s that Kubernetes and clouds allow between SIGTERM and SIGKILL. */
  private static final Duration LIMIT = Duration.ofSeconds(25);

  private static final Duration SAVE_LIMIT = Duration.ofSeconds(15);

  private final Communicator world;
  private final Thread hook = new Thread(this::awaitHandover, "gradwire-shutdown");
  private final CountDownLatch closed = new CountDownLatch(1);
  private volatile long deadlineNs;
  private volatile boolean requested;
  private volatile boolean leaving;

  ShutdownHandover(Communicator world) {
    this.world = world;
    Runtime.getRuntime().addShutdownHook(hook);
  }

  void request() {
    deadlineNs = System.nanoTime() + LIMIT.toNanos();
    requested = true;
  }

  boolean isRequested() {
    return requested;
  }

  /** Leaves the group in the time that remains. */
  void leave() {
    leaving = true;
    world.leave(Duration.ofNanos(Math.max(0, deadlineNs - System.nanoTime())));
  }

  private void awaitHandover() {
    request();
    try {
      if (!closed.await(SAVE_LIMIT.toNanos(), TimeUnit.NANOSECONDS) && !leaving) {
        leave();
      } else if (!closed.await(deadlineNs - System.nanoTime(), TimeUnit.NANOSECONDS)) {
        LOG.warn("Rank {} shuts down before it has finished leaving the group", world.rank());
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  @Override
  public void close() {
    closed.countDown();
    try {
      Runtime.getRuntime().removeShutdownHook(hook);
    } catch (IllegalStateException shuttingDown) {
      // The hook is running, and has just been released.
    }
  }
}
