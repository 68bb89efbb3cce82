package io.gradwire.compress.internal.kernel;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.IntConsumer;
import org.jspecify.annotations.Nullable;

/**
 * Runs the slices of a CPU kernel in parallel. The calling thread runs the first slice. All kernels
 * of one {@link KernelChoice} share a pool, so several threads may call at once. A slice never
 * waits for another, so those calls cannot deadlock.
 */
final class KernelThreadPool {
  private static final long IDLE_SECONDS = 30;

  private final int threads;
  private @Nullable ExecutorService executor;

  /** Threads start on first use, and end when idle. */
  KernelThreadPool(int threads) {
    this.threads = threads;
  }

  int threads() {
    return threads;
  }

  private synchronized CompletableFuture<Void> submit(Runnable slice) {
    if (executor == null) {
      executor = newExecutor(Math.max(1, threads - 1));
    }
    return CompletableFuture.runAsync(slice, executor);
  }

  private static ExecutorService newExecutor(int size) {
    ThreadPoolExecutor executor =
        new ThreadPoolExecutor(
            size,
            size,
            IDLE_SECONDS,
            TimeUnit.SECONDS,
            new LinkedBlockingQueue<>(),
            KernelThreadPool::newDaemonThread);
    executor.allowCoreThreadTimeOut(true);
    return executor;
  }

  private static Thread newDaemonThread(Runnable task) {
    Thread thread = new Thread(task, "gradwire-kernels");
    thread.setDaemon(true);
    return thread;
  }

  /**
   * Returns only after every slice has ended, even on failure, since they write to the caller's
   * memory.
   */
  void run(int sliceCount, IntConsumer work) {
    CompletableFuture<?>[] others = new CompletableFuture<?>[sliceCount - 1];
    for (int i = 1; i < sliceCount; i++) {
      int slice = i;
      others[i - 1] = submit(() -> work.accept(slice));
    }
    try {
      work.accept(0);
    } finally {
      CompletableFuture.allOf(others).join();
    }
  }

  /** Ends the threads once they have run the waiting slices. A later call starts new ones. */
  synchronized void endThreads() {
    if (executor != null) {
      executor.shutdown();
      executor = null;
    }
  }
}
