package io.gradwire.spark.internal;

import io.gradwire.GroupLostException;
import io.gradwire.internal.group.GroupCommunicator;
import java.util.concurrent.TimeUnit;
import org.apache.spark.TaskContext;
import org.apache.spark.TaskKilledException;
import org.jspecify.annotations.Nullable;

/**
 * Interrupts a task that Spark has killed. By default Spark only sets a flag, so the task would
 * keep training or waiting, in a slot that the next attempt needs.
 */
final class TaskKillMonitor implements AutoCloseable {
  private static final long POLL_MS = 50;

  private final TaskContext task;
  private final Thread taskThread = Thread.currentThread();
  private @Nullable GroupCommunicator world;
  private boolean closed;

  /** Starts monitoring the task, which runs on the calling thread. */
  TaskKillMonitor(TaskContext task) {
    this.task = task;
    Thread thread = new Thread(this::monitor, "gradwire-kill-watch");
    thread.setDaemon(true);
    thread.start();
  }

  /** Makes a kill also fail this communicator, in case the program swallows the interrupt. */
  synchronized void failOnKill(GroupCommunicator communicator) {
    world = communicator;
    requireAlive(task);
  }

  static void requireAlive(TaskContext task) {
    if (task.isInterrupted()) {
      throw new TaskKilledException("the attempt has ended");
    }
  }

  private synchronized void monitor() {
    try {
      while (!closed && !task.isInterrupted()) {
        TimeUnit.MILLISECONDS.timedWait(this, POLL_MS);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return;
    }
    if (!closed) {
      if (world != null) {
        world.abandon(new GroupLostException("Spark has killed the task"));
      }
      taskThread.interrupt();
    }
  }

  /**
   * Stops monitoring. No interrupt is sent after this, when the thread may be running another task.
   */
  @Override
  public synchronized void close() {
    closed = true;
    notifyAll();
  }
}
