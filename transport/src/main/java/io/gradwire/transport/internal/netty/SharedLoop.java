package io.gradwire.transport.internal.netty;

import io.netty.channel.EventLoop;
import io.netty.channel.IoHandlerContext;
import io.netty.channel.IoHandlerFactory;
import io.netty.channel.SingleThreadIoEventLoop;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * An event loop that a waiting caller can run in place of the I/O thread. It needs Netty 4.2.
 * <p>One thread at a time holds the loop, and is "the transport's thread" while it does. A caller holds it for single non-blocking polls. Meanwhile the I/O thread is parked. It takes the loop back when it is asked to resume or when the polling stops, so heartbeats never depend on a caller.
 */
@SuppressWarnings("ReferenceEquality") // Threads are compared by identity.
final class SharedLoop extends SingleThreadIoEventLoop implements TransportLoop {
  private static final long STAND_BY_NS = 2_000_000;

  /** How often the I/O thread checks whether a caller's last poll has ended. */
  private static final long TURN_NS = 50_000;

  /** How long a caller polls for one event. */
  private static final long PATIENCE_NS = 2_000_000;

  /** A yield that takes this long means that another thread is computing on this core. */
  private static final long CROWDED_NS = 500_000;

  /** After polling has failed or the cores are contended, up to this many waits skip polling. */
  private static final int MAX_RESTS = 1024;

  private static final IoHandlerContext WITHOUT_BLOCKING =
      new IoHandlerContext() {
        @Override
        public boolean canBlock() {
          return false;
        }

        @Override
        public long delayNanos(long nowNs) {
          return 0;
        }

        @Override
        public long deadlineNanos() {
          return -1;
        }
      };

  /** The polling caller's thread, this loop if the I/O thread holds it, or null if it is free. Acquiring it makes the previous holder's writes visible. */
  private final AtomicReference<@Nullable Object> holder = new AtomicReference<>(this);

  private final long standByNs;
  private final AtomicBoolean requested = new AtomicBoolean();
  private final AtomicInteger callers = new AtomicInteger();
  private final AtomicInteger misses = new AtomicInteger();
  private final AtomicInteger rests = new AtomicInteger();
  private volatile @Nullable Thread standingBy;
  private volatile @Nullable Thread lastGuest;
  private volatile boolean turned;
  private volatile boolean recalled;

  // Only the holder touches these.
  private boolean granted;
  private long unwrittenBytes;

  SharedLoop(IoHandlerFactory handlers) {
    this(handlers, STAND_BY_NS);
  }

  /** The I/O thread takes the loop back after at most twice {@code standByNs} without a poll. */
  SharedLoop(IoHandlerFactory handlers, long standByNs) {
    super(null, Medium.ioThreads(), handlers);
    this.standByNs = standByNs;
  }

  @Override
  public boolean inEventLoop(Thread thread) {
    return super.inEventLoop(thread) || holder.get() == thread;
  }

  @Override
  public EventLoop events() {
    return this;
  }

  @Override
  public void countUnwritten(int bytes) {
    unwrittenBytes += bytes;
  }

  @Override
  protected int runIo() {
    if (granted) {
      granted = false;
      standBy();
    }
    return super.runIo();
  }

  private void standBy() {
    // In this order, a request to resume either is seen here or sees the thread to unpark.
    standingBy = Thread.currentThread();
    holder.set(null);
    do {
      turned = false;
    } while (sleepsUndisturbed() && turned);
    standingBy = null;
    while (!holder.compareAndSet(null, this)) {
      LockSupport.parkNanos(this, TURN_NS);
    }
    lastGuest = null;
    requested.set(false);
  }

  private boolean sleepsUndisturbed() {
    long startNs = System.nanoTime();
    while (!recalled && !isShuttingDown()) {
      long leftNs = standByNs - (System.nanoTime() - startNs);
      if (leftNs <= 0) {
        return true;
      }
      LockSupport.parkNanos(this, leftNs);
    }
    return false;
  }

  /** Makes the calling thread the holder, unless the I/O thread holds the loop or is reclaiming it. */
  private boolean enter() {
    return standingBy != null && holder.compareAndSet(null, Thread.currentThread());
  }

  private void request() {
    try {
      if (requested.compareAndSet(false, true)) {
        execute(() -> granted = true);
      }
    } catch (RejectedExecutionException closed) {
      // The loop has stopped, so the caller's own deadline or cancellation ends its wait.
    }
  }

  @Override
  public void grip() {
    callers.incrementAndGet();
  }

  @Override
  public void turnUntil(BooleanSupplier arrived) {
    if (rests.get() > 0) {
      rests.decrementAndGet();
    } else if (spin(arrived)) {
      misses.updateAndGet(count -> count - (count + 15) / 16);
      return;
    } else {
      rests.set(misses.getAndUpdate(count -> Math.min(MAX_RESTS, 2 * count + 1)));
    }
    recall();
  }

  /** Polls briefly, and returns whether the awaited event arrived. */
  @SuppressWarnings("ThreadPriorityCheck") // The yield affects only speed.
  private boolean spin(BooleanSupplier arrived) {
    recalled = false;
    long startNs = System.nanoTime();
    do {
      if (enter()) {
        turn();
      } else {
        request();
      }
      if (arrived.getAsBoolean()) {
        return true;
      }
      // The peer's process may be waiting for this core.
      long yieldNs = System.nanoTime();
      Thread.yield();
      if (System.nanoTime() - yieldNs > CROWDED_NS) {
        // Sleep instead: a woken thread gets the core back at once, and a yielding one does not.
        return false;
      }
    } while (System.nanoTime() - startNs < PATIENCE_NS);
    return false;
  }

  private void turn() {
    try {
      lastGuest = Thread.currentThread();
      turned = true;
      runAllTasks();
      ioHandler().run(WITHOUT_BLOCKING);
      runAllTasks();
    } finally {
      holder.set(null);
    }
  }

  @Override
  public void hasten() {
    if (standingBy != null && !inEventLoop() && !catchUp(false)) {
      recall();
    }
  }

  /** Runs the pending tasks if this thread was the last to poll. Returns whether it ran them and, with {@code requireAllWritten}, whether the sockets have also accepted all written bytes. */
  private boolean catchUp(boolean wholly) {
    if (lastGuest != Thread.currentThread() || !enter()) {
      return false;
    }
    try {
      runAllTasks();
      return !wholly || unwrittenBytes == 0;
    } finally {
      holder.set(null);
    }
  }

  /** Leaves the I/O thread parked if possible, since the next call often follows immediately. */
  @Override
  public void letGo() {
    if (callers.decrementAndGet() > 0 || (standingBy != null && !catchUp(true))) {
      recall();
    }
  }

  @Override
  public void recall() {
    recalled = true;
    LockSupport.unpark(standingBy);
  }
}
