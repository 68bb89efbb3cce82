package io.gradwire.transport.internal.netty;

import io.netty.util.concurrent.DefaultThreadFactory;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** Threads for work that would hold up the transport's own. */
final class Chores {
  private Chores() {}

  /** One thread, which exists only while it has work, and rejects tasks beyond a limit. */
  static ExecutorService thread(String name, int maxWaiting) {
    return threads(name, 1, maxWaiting);
  }

  /** The same with up to {@code count} threads. */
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

  /** Waits a moment for the running task, which a name lookup may outlast. */
  static void stop(ExecutorService thread) {
    thread.shutdownNow();
    try {
      thread.awaitTermination(200, TimeUnit.MILLISECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
