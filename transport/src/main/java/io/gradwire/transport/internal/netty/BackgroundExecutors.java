package io.gradwire.transport.internal.netty;

import io.netty.util.concurrent.DefaultThreadFactory;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** Creates the executors for work that would block the transport's thread, such as DNS lookups. */
final class BackgroundExecutors {
  private BackgroundExecutors() {}

  /**
   * Creates an executor with up to {@code count} threads that exit when idle. It rejects tasks when
   * its queue is full.
   */
  static ExecutorService newPool(String name, int count, int maxQueued) {
    ThreadPoolExecutor pool =
        new ThreadPoolExecutor(
            count,
            count,
            1,
            TimeUnit.SECONDS,
            new LinkedBlockingQueue<>(maxQueued),
            new DefaultThreadFactory(name, true));
    pool.allowCoreThreadTimeOut(true);
    return pool;
  }

  /** Shuts an executor down and waits only briefly, because a DNS lookup cannot be interrupted. */
  static void stop(ExecutorService executor) {
    executor.shutdownNow();
    try {
      executor.awaitTermination(200, TimeUnit.MILLISECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
