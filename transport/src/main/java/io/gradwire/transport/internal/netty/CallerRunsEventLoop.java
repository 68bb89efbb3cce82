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
 *
 * <p>One thread at a time holds the loop, and is "the transport's thread" while it does. A caller
 * holds it for single non-blocking polls. Meanwhile the I/O thread is parked. It takes the loop
 * back when it is asked to resume or when the polling stops, so heartbeats never depend on a
 * caller.
 */
@SuppressWarnings("ReferenceEquality") // Threads are compared by identity.
final class CallerRunsEventLoop extends SingleThreadIoEventLoop implements TransportEventLoop {
  private static final long STAND_BY_NS = 2_000_000;

  /** How often the I/O thread checks whether a caller's last poll has ended. */
  private static final long RECLAIM_RETRY_NS = 50_000;

  /** How long a caller polls for one event. */
  private static final long MAX_SPIN_NS = 2_000_000;

  /** A yield that takes this long means that another thread is computing on this core. */
  private static final long CONTENDED_YIELD_NS = 500_000;

  /** After polling has failed or the cores are contended, up to this many waits skip polling. */
  private static final int MAX_SKIPPED_SPINS = 1024;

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

  /**
   * The polling caller's thread, this loop if the I/O thread holds it, or null if it is free.
   * Acquiring it makes the previous holder's writes visible.
   */
  private final AtomicReference<@Nullable Object> holder = new AtomicReference<>(this);

  private final long standByNs;
  private final AtomicBoolean handoverRequested = new AtomicBoolean();
  private final AtomicInteger activeCalls = new AtomicInteger();
  private final AtomicInteger backoff = new AtomicInteger();
  private final AtomicInteger spinsToSkip = new AtomicInteger();
  private volatile @Nullable Thread parkedIoThread;
  private volatile @Nullable Thread lastPoller;
  private volatile boolean polled;
  private volatile boolean resumeRequested;

  // Only the holder touches these.
  private boolean handoverPending;
  private long unwrittenBytes;

  CallerRunsEventLoop(IoHandlerFactory handlers) {
    this(handlers, STAND_BY_NS);
  }

  /** The I/O thread takes the loop back after at most twice {@code standByNs} without a poll. */
  CallerRunsEventLoop(IoHandlerFactory handlers, long standByNs) {
    super(null, ChannelProvider.ioThreadFactory(), handlers);
    this.standByNs = standByNs;
  }

  @Override
  public boolean inEventLoop(Thread thread) {
    return super.inEventLoop(thread) || holder.get() == thread;
  }

  @Override
  public EventLoop eventLoop() {
    return this;
  }

  @Override
  public void countUnwritten(int bytes) {
    unwrittenBytes += bytes;
  }

  @Override
  protected int runIo() {
    if (handoverPending) {
      handoverPending = false;
      standBy();
    }
    return super.runIo();
  }

  private void standBy() {
    // In this order, a request to resume either is seen here or sees the thread to unpark.
    parkedIoThread = Thread.currentThread();
    holder.set(null);
    do {
      polled = false;
    } while (sleepUninterrupted() && polled);
    parkedIoThread = null;
    while (!holder.compareAndSet(null, this)) {
      LockSupport.parkNanos(this, RECLAIM_RETRY_NS);
    }
    lastPoller = null;
    handoverRequested.set(false);
  }

  private boolean sleepUninterrupted() {
    long startNs = System.nanoTime();
    while (!resumeRequested && !isShuttingDown()) {
      long remainingNs = standByNs - (System.nanoTime() - startNs);
      if (remainingNs <= 0) {
        return true;
      }
      LockSupport.parkNanos(this, remainingNs);
    }
    return false;
  }

  /**
   * Makes the calling thread the holder, unless the I/O thread holds the loop or is reclaiming it.
   */
  private boolean tryAcquire() {
    return parkedIoThread != null && holder.compareAndSet(null, Thread.currentThread());
  }

  private void requestHandover() {
    try {
      if (handoverRequested.compareAndSet(false, true)) {
        execute(() -> handoverPending = true);
      }
    } catch (RejectedExecutionException closed) {
      // The loop has stopped, so the caller's own deadline or cancellation ends its wait.
    }
  }

  @Override
  public void beginCall() {
    activeCalls.incrementAndGet();
  }

  @Override
  public void pollUntil(BooleanSupplier hasArrived) {
    if (spinsToSkip.get() > 0) {
      spinsToSkip.decrementAndGet();
    } else if (spin(hasArrived)) {
      backoff.updateAndGet(count -> count - (count + 15) / 16);
      return;
    } else {
      spinsToSkip.set(backoff.getAndUpdate(count -> Math.min(MAX_SKIPPED_SPINS, 2 * count + 1)));
    }
    resumeIoThread();
  }

  /** Polls briefly, and returns whether the awaited event arrived. */
  @SuppressWarnings("ThreadPriorityCheck") // The yield affects only speed.
  private boolean spin(BooleanSupplier hasArrived) {
    resumeRequested = false;
    long startNs = System.nanoTime();
    do {
      if (tryAcquire()) {
        pollOnce();
      } else {
        requestHandover();
      }
      if (hasArrived.getAsBoolean()) {
        return true;
      }
      // The peer's process may be waiting for this core.
      long yieldNs = System.nanoTime();
      Thread.yield();
      if (System.nanoTime() - yieldNs > CONTENDED_YIELD_NS) {
        // Sleep instead: a woken thread gets the core back at once, and a yielding one does not.
        return false;
      }
    } while (System.nanoTime() - startNs < MAX_SPIN_NS);
    return false;
  }

  private void pollOnce() {
    try {
      lastPoller = Thread.currentThread();
      polled = true;
      runAllTasks();
      ioHandler().run(WITHOUT_BLOCKING);
      runAllTasks();
    } finally {
      holder.set(null);
    }
  }

  @Override
  public void runQueuedTasksSoon() {
    if (parkedIoThread != null && !inEventLoop() && !runPendingTasks(false)) {
      resumeIoThread();
    }
  }

  /**
   * Runs the pending tasks if this thread was the last to poll. Returns whether it ran them and,
   * with {@code requireAllWritten}, whether the sockets have also accepted all written bytes.
   */
  private boolean runPendingTasks(boolean requireAllWritten) {
    if (lastPoller != Thread.currentThread() || !tryAcquire()) {
      return false;
    }
    try {
      runAllTasks();
      return !requireAllWritten || unwrittenBytes == 0;
    } finally {
      holder.set(null);
    }
  }

  /** Leaves the I/O thread parked if possible, since the next call often follows immediately. */
  @Override
  public void endCall() {
    if (activeCalls.decrementAndGet() > 0 || (parkedIoThread != null && !runPendingTasks(true))) {
      resumeIoThread();
    }
  }

  @Override
  public void resumeIoThread() {
    resumeRequested = true;
    LockSupport.unpark(parkedIoThread);
  }
}
