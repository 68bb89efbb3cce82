package io.gradwire.compress.internal.kernel;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.IntConsumer;

/** Runs the slices of a CPU kernel in parallel. The calling thread runs the first slice. */
final class KernelThreadPool implements AutoCloseable {
  private static final long IDLE_SECONDS = 30;

  /** A slice consists of whole blocks. Less than one block is not worth waking a thread for. */
  private static final int BLOCK = Kernels.SQUARE_BLOCK;

  private final int threads;
  private final ThreadPoolExecutor executor;

  /** One thread's part of a kernel. */
  interface SliceTask {
    void run(int slice, long from, long to);
  }

  /** Threads start on first use, and end when idle. */
  KernelThreadPool(int threads) {
    this.threads = threads;
    int others = Math.max(1, threads - 1);
    executor =
        new ThreadPoolExecutor(
            others,
            others,
            IDLE_SECONDS,
            TimeUnit.SECONDS,
            new LinkedBlockingQueue<>(),
            KernelThreadPool::newDaemonThread);
    executor.allowCoreThreadTimeOut(true);
  }

  private static Thread newDaemonThread(Runnable task) {
    Thread thread = new Thread(task, "gradwire-kernels");
    thread.setDaemon(true);
    return thread;
  }

  /** Splits a range into slices and runs them. Returns the number of slices. */
  int split(long length, SliceTask work) {
    long blocks = length / BLOCK;
    int sliceCount = (int) Math.min(threads, blocks);
    if (sliceCount <= 1) {
      work.run(0, 0, length);
      return 1;
    }
    run(
        sliceCount,
        slice -> {
          long to = slice == sliceCount - 1 ? length : blocks * (slice + 1) / sliceCount * BLOCK;
          work.run(slice, blocks * slice / sliceCount * BLOCK, to);
        });
    return sliceCount;
  }

  /**
   * Returns only after every slice has ended, even on failure, since they write to the caller's
   * memory.
   */
  void run(int sliceCount, IntConsumer work) {
    CompletableFuture<?>[] others = new CompletableFuture<?>[sliceCount - 1];
    for (int i = 1; i < sliceCount; i++) {
      int slice = i;
      others[i - 1] = CompletableFuture.runAsync(() -> work.accept(slice), executor);
    }
    try {
      work.accept(0);
    } finally {
      CompletableFuture.allOf(others).join();
    }
  }

  @Override
  public void close() {
    executor.shutdown();
  }
}
