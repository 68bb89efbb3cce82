package io.gradwire.internal.group;

import java.time.Duration;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Orders blocking and asynchronous calls, which run one at a time. The asynchronous ones run on a
 * thread that exists only while there are calls. Their futures are completed on other threads, so
 * that a dependent action may block or make further calls. Another thread may leave or close
 * between two calls.
 */
public final class CallQueue {
  /** The most asynchronous calls, sends and receives that may be unfinished at once. */
  static final int MAX_UNFINISHED = 4096;

  private static final long IDLE_SECONDS = 10;

  private final Set<Thread> threads = ConcurrentHashMap.newKeySet();
  private final ExecutorService callExecutor =
      new ThreadPoolExecutor(
          0,
          1,
          IDLE_SECONDS,
          TimeUnit.SECONDS,
          new LinkedBlockingQueue<>(),
          work -> newThread(work, "gradwire-calls"));
  private final ExecutorService completionExecutor =
      new ThreadPoolExecutor(
          0,
          MAX_UNFINISHED,
          IDLE_SECONDS,
          TimeUnit.SECONDS,
          new SynchronousQueue<>(),
          work -> newThread(work, "gradwire-futures"),
          (work, pool) -> work.run());
  private final Semaphore permits = new Semaphore(MAX_UNFINISHED);

  /** Completes when the most recently submitted call does. */
  private volatile CompletableFuture<?> lastCall = CompletableFuture.completedFuture(null);

  private volatile @Nullable Thread callThread;

  /** Fair, so that a thread that waits to leave goes before the training thread's next call. */
  private final ReentrantLock lock = new ReentrantLock(true);

  private final AtomicInteger priorityWaiters = new AtomicInteger();
  private volatile @Nullable String endReason;

  private Thread newThread(Runnable work, String name) {
    threads.removeIf(thread -> thread.getState() == Thread.State.TERMINATED);
    Thread thread = new Thread(work, name);
    thread.setDaemon(true);
    threads.add(thread);
    return thread;
  }

  /** Makes every later call fail with this reason. */
  void end(String reason) {
    endReason = reason;
  }

  boolean hasEnded() {
    return endReason != null;
  }

  void requireOpen() {
    String reason = endReason;
    if (reason != null) {
      throw new IllegalStateException(reason);
    }
  }

  /** Runs a call on another thread, after all earlier ones. */
  public synchronized <T> CompletableFuture<T> submit(Supplier<T> call) {
    requireOpen();
    CompletableFuture<T> inner = new CompletableFuture<>();
    CompletableFuture<T> outer = track(inner);
    enqueue(call, inner);
    return outer;
  }

  /** Runs an action that does not block after the calls submitted so far, and before later ones. */
  synchronized void runAfterEarlier(Runnable action) {
    if (hasEarlierCall() && !callExecutor.isShutdown()) {
      enqueue(
          () -> {
            action.run();
            return true;
          },
          new CompletableFuture<>());
    } else {
      action.run();
    }
  }

  private <T> void enqueue(Supplier<T> call, CompletableFuture<T> outcome) {
    lastCall = outcome;
    callExecutor.execute(
        () -> {
          callThread = Thread.currentThread();
          try {
            outcome.complete(call.get());
          } catch (RuntimeException | Error e) {
            outcome.completeExceptionally(e);
          }
        });
  }

  /**
   * Returns the future to give to the user, which completes with {@code inner} but on another
   * thread.
   */
  @SuppressWarnings("FutureReturnValueIgnored") // The action cannot fail.
  <T> CompletableFuture<T> track(CompletableFuture<T> inner) {
    if (!permits.tryAcquire()) {
      throw new IllegalStateException(
          MAX_UNFINISHED
              + " asynchronous calls are unfinished, which is the limit; wait for some of them");
    }
    CompletableFuture<T> outer = new CompletableFuture<>();

    inner.whenComplete(
        (value, failure) -> {
          permits.release();
          completionExecutor.execute(
              () -> {
                if (failure == null) {
                  outer.complete(value);
                } else {
                  outer.completeExceptionally(failure);
                }
              });
        });
    return outer;
  }

  /** Inside an asynchronous call this is false, since all earlier calls have finished. */
  private boolean hasEarlierCall() {
    return !lastCall.isDone() && !Thread.currentThread().equals(callThread);
  }

  /**
   * Waits for the calls submitted so far, each of which has a deadline. Returns at once inside an
   * asynchronous call.
   */
  public void awaitEarlier() throws InterruptedException {
    if (hasEarlierCall()) {
      try {
        lastCall.get();
      } catch (ExecutionException e) {
        // The failed call's own future reports the failure.
      }
    }
  }

  /** Runs a call on this thread. Throws if another thread is inside one. */
  <T> T runAlone(Supplier<T> call) {
    lockForCall();
    try {
      requireOpen();
      return call.get();
    } finally {
      lock.unlock();
    }
  }

  /** Waits for a thread that is leaving, but not for another call, which is a misuse. */
  private void lockForCall() {
    if (priorityWaiters.get() > 0) {
      lock.lock();
    } else if (!lock.tryLock()) {
      if (priorityWaiters.get() == 0) {
        requireOpen();
        throw new IllegalStateException(
            "another thread is inside a call of this communicator; make one call at a time, in the"
                + " same order on every rank");
      }
      lock.lock();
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

  /** Stops the threads and waits for them. The remaining calls must fail immediately. */
  public void close(Duration timeout) {
    synchronized (this) {
      endReason = endReason == null ? "the communicator is closed" : endReason;
      callExecutor.shutdown();
    }
    completionExecutor.shutdown();
    long endNs = System.nanoTime() + timeout.toNanos();
    try {
      for (Thread thread : threads) {
        if (!thread.equals(Thread.currentThread())) {
          TimeUnit.NANOSECONDS.timedJoin(thread, endNs - System.nanoTime());
        }
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
