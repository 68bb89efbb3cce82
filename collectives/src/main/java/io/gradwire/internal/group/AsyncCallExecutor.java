package io.gradwire.internal.group;

import java.time.Duration;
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
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Runs a {@link CallQueue}'s asynchronous calls in order, on a thread that exists only while there
 * are calls. Their futures are completed on other threads, so that a dependent action may block or
 * make further calls.
 */
public final class AsyncCallExecutor {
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

  private Thread newThread(Runnable work, String name) {
    threads.removeIf(thread -> thread.getState() == Thread.State.TERMINATED);
    Thread thread = new Thread(work, name);
    thread.setDaemon(true);
    threads.add(thread);
    return thread;
  }

  /** Queues a call. */
  public synchronized <T> CompletableFuture<T> submit(Supplier<T> call) {
    if (callExecutor.isShutdown()) {
      throw new IllegalStateException("the communicator is closed");
    }
    CompletableFuture<T> inner = new CompletableFuture<>();
    CompletableFuture<T> outer = track(inner);
    lastCall = inner;
    callExecutor.execute(
        () -> {
          callThread = Thread.currentThread();
          try {
            inner.complete(call.get());
          } catch (RuntimeException | Error e) {
            inner.completeExceptionally(e);
          }
        });
    return outer;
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

  /**
   * Returns a check of whether any call submitted up to now is still unfinished. From inside an
   * asynchronous call it is always false, since all earlier calls have finished.
   */
  BooleanSupplier earlierCallsPending() {
    CompletableFuture<?> last = lastCall;
    boolean onCallThread = Thread.currentThread().equals(callThread);
    return () -> !onCallThread && !last.isDone();
  }

  /**
   * Waits for the calls submitted so far, each of which has a deadline. Returns at once inside an
   * asynchronous call.
   */
  public void awaitEarlier() throws InterruptedException {
    if (!lastCall.isDone() && !Thread.currentThread().equals(callThread)) {
      try {
        lastCall.get();
      } catch (ExecutionException e) {
        // The failed call's own future reports the failure.
      }
    }
  }

  /** Stops the threads and waits for them. The remaining calls must fail immediately. */
  public void close(Duration timeout) {
    synchronized (this) {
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
