package io.gradwire.transport.internal.netty;

import io.netty.util.concurrent.DefaultThreadFactory;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** Creates the executors for work that would block the transport's thread, such as DNS lookups. */
final class Chores {
  private Chores() {}

  /** Creates an executor with one thread that exits when idle. It rejects tasks when its queue is full. */
  static ExecutorService thread(String name, int maxWaiting) {
    return threads(name, 1, maxWaiting);
  }

  /** Creates an executor with up to {@code count} threads that exit when idle. */
  static ExecutorService threads(String name, int count, int maxWaiting) {
    ThreadPoolExecutor pool =
        new ThreadPoolExecutor(
            count,
            count,
            1,
            TimeUnit.SECONDS,
            new LinkedBlockingQueue<>(maxWaiting),
            new DefaultThreadFactory(name, true));
    pool.allowCoreThreadTimeOut(true);
    return pool;
  }

  /** Shuts an executor down and waits only briefly, because a DNS lookup cannot be interrupted. */
  static void stop(ExecutorService thread) {
    thread.shutdownNow();
    try {
      thread.awaitTermination(200, TimeUnit.MILLISECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
