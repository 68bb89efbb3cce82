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
 * An event loop that a waiting thread may turn in place of the loop's own. It needs Netty 4.2.
 *
 * <p>One thread at a time holds the loop, and is "the transport's thread" while it does. A guest
 * holds it for single turns that never block. Meanwhile the own thread stands by, and takes the
 * loop back when it is recalled or the turns stop, so no heartbeat depends on a guest.
 */
@SuppressWarnings("ReferenceEquality") // Threads are compared by identity.
final class SharedLoop extends SingleThreadIoEventLoop implements TransportLoop {
  private static final long STAND_BY_NS = 2_000_000;

  /** How often the own thread looks whether a guest's last turn has ended. */
  private static final long TURN_NS = 50_000;

  /** How long a guest turns the loop for one event. */
  private static final long PATIENCE_NS = 2_000_000;

  /** A yield that takes this long has given the core to a thread that computes. */
  private static final long CROWDED_NS = 500_000;

  /** Where turning has been in vain or the cores are crowded, up to this many waits go without. */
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

  /**
   * A guest, this loop for its own thread, or null while it is on offer. Taking it orders one
   * holder's work after the last one's.
   */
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

  /** After at most twice {@code standByNs} without a turn, the own thread has the loop back. */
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
    // In this order, so that a recall either is seen here or sees whom to wake.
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

  /** Makes the calling thread the holder, unless the own thread has the loop or wants it. */
  private boolean enter() {
    return standingBy != null && holder.compareAndSet(null, Thread.currentThread());
  }

  private void request() {
    try {
      if (requested.compareAndSet(false, true)) {
        execute(() -> granted = true);
      }
    } catch (RejectedExecutionException closed) {
      // Then nothing more will arrive, and the caller's own deadline or cancellation ends its wait.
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

  /** Returns whether it was worth it. */
  @SuppressWarnings("ThreadPriorityCheck") // Nothing but speed depends on the yield.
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
      // The peer may be waiting for this very core.
      long yieldNs = System.nanoTime();
      Thread.yield();
      if (System.nanoTime() - yieldNs > CROWDED_NS) {
        // A sleeper gets the core back as soon as it is woken, and one that yields does not.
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

  /**
   * Runs the waiting tasks, if this thread has been turning the loop. Returns whether it did and,
   * if {@code wholly}, whether the sockets have also taken all that was written.
   */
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

  /** The own thread stays away if it can, since the next call often follows at once. */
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
