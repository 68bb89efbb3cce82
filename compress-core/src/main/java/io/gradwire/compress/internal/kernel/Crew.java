package io.gradwire.compress.internal.kernel;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.IntConsumer;

/** Runs the slices of a CPU kernel in parallel. The calling thread runs the first slice. */
final class Crew implements AutoCloseable {
  private static final long IDLE_SECONDS = 30;

  /** A slice consists of whole blocks. Less than one block is not worth waking a thread for. */
  private static final int BLOCK = Kernels.SQUARE_BLOCK;

  private final int threads;
  private final ThreadPoolExecutor pool;

  /** One thread's part of a kernel. */
  interface Share {
    void run(int share, long from, long to);
  }

  /** Threads start on first use, and end when idle. */
  Crew(int threads) {
    this.threads = threads;
    int others = Math.max(1, threads - 1);
    pool =
        new ThreadPoolExecutor(
            others,
            others,
            IDLE_SECONDS,
            TimeUnit.SECONDS,
            new LinkedBlockingQueue<>(),
            Crew::daemon);
    pool.allowCoreThreadTimeOut(true);
  }

  private static Thread daemon(Runnable task) {
    Thread thread = new Thread(task, "gradwire-kernels");
    thread.setDaemon(true);
    return thread;
  }

  /** Splits a range into slices and runs them. Returns the number of slices. */
  int split(long length, Share work) {
    long blocks = length / BLOCK;
    int shares = (int) Math.min(threads, blocks);
    if (shares <= 1) {
      work.run(0, 0, length);
      return 1;
    }
    run(
        shares,
        share -> {
          long to = share == shares - 1 ? length : blocks * (share + 1) / shares * BLOCK;
          work.run(share, blocks * share / shares * BLOCK, to);
        });
    return shares;
  }

  /** Returns only after every slice has ended, even on failure, since they write to the caller's memory. */
  void run(int shares, IntConsumer work) {
    CompletableFuture<?>[] others = new CompletableFuture<?>[shares - 1];
    for (int i = 1; i < shares; i++) {
      int share = i;
      others[i - 1] = CompletableFuture.runAsync(() -> work.accept(share), pool);
    }
    try {
      work.accept(0);
    } finally {
      CompletableFuture.allOf(others).join();
    }
  }

  @Override
  public void close() {
    pool.shutdown();
  }
}
