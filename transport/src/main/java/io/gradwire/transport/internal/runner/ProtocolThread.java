package io.gradwire.transport.internal.runner;

import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import org.jspecify.annotations.Nullable;

/**
 * The thread that feeds a state machine the events of a {@link ProtocolEventQueue}, so that the
 * transport's thread only moves bytes. A caller that holds {@link #lock} may run the state machine
 * in its place, which saves a handoff between threads.
 */
public final class ProtocolThread {
  /** Limits a batch of events, so that a steady stream of input cannot delay the replies. */
  private static final int MAX_EVENTS_PER_BATCH = 1024;

  /** The state machine that the thread runs. */
  public interface Handler {
    /** Called after each batch of events, and at least once a tick. */
    void react();

    /** Called periodically. */
    default void tick() {}

    /** Called when an event or a method above throws. Returns whether the thread goes on. */
    default boolean survives(Throwable failure) {
      return false;
    }

    /** Called last, without the lock. The cause is null after a requested stop. */
    void stopped(@Nullable Throwable cause);
  }

  private final ProtocolEventQueue events;
  private final long tickNs;
  private final Lock lock = new ReentrantLock();
  private volatile @Nullable Thread thread;
  private volatile boolean stopping;

  public ProtocolThread(ProtocolEventQueue events, long tickNs) {
    this.events = events;
    this.tickNs = tickNs;
  }

  /** Returns the lock that whoever runs the state machine must hold. */
  public Lock lock() {
    return lock;
  }

  public void start(String name, Handler handler) {
    Thread started = new Thread(() -> run(handler), name);
    started.setDaemon(true);
    thread = started;
    started.start();
  }

  private void run(Handler handler) {
    Throwable cause = null;
    try {
      long tickDueNs = System.nanoTime() + tickNs;
      while (!stopping && !events.isClosed()) {
        events.awaitUrgent(tickDueNs - System.nanoTime());
        boolean tick = System.nanoTime() - tickDueNs >= 0;
        runBatch(handler, tick);
        if (tick) {
          tickDueNs = System.nanoTime() + tickNs;
        }
      }
    } catch (InterruptedException | RuntimeException | Error e) {
      cause = e;
    } finally {
      try {
        handler.stopped(cause);
      } finally {
        events.close();
      }
    }
  }

  /** Does nothing while a caller runs the state machine. */
  private void runBatch(Handler handler, boolean tick) throws InterruptedException {
    if (!lock.tryLock()) {
      return;
    }
    try {
      int count = 0;
      while (count < MAX_EVENTS_PER_BATCH && events.runNext(0)) {
        count++;
      }
      if (count == MAX_EVENTS_PER_BATCH) {
        events.wake();
      }
      handler.react();
      if (tick) {
        handler.tick();
      }
    } catch (RuntimeException | Error e) {
      if (!handler.survives(e)) {
        throw e;
      }
    } finally {
      lock.unlock();
    }
  }

  /**
   * Stops the thread, and waits up to the timeout for its current work. An interrupt does not end
   * the wait, and the interrupt flag is restored.
   */
  public void stop(Duration timeout) {
    stopping = true;
    events.wake();
    Thread running = thread;
    if (running == null || running.equals(Thread.currentThread())) {
      return;
    }
    boolean interrupted = false;
    long endNs = System.nanoTime() + timeout.toNanos();
    while (running.isAlive() && endNs - System.nanoTime() > 0) {
      try {
        TimeUnit.NANOSECONDS.timedJoin(running, endNs - System.nanoTime());
      } catch (InterruptedException e) {
        interrupted = true;
      }
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }
}
