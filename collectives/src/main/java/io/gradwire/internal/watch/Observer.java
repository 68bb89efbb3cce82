package io.gradwire.internal.watch;

import java.util.List;
import java.util.function.LongSupplier;

/**
 * Is told what a worker does, on the threads that do it, so it must be quick and thread-safe. Ranks
 * are the world's, and times those of {@link System#nanoTime}.
 */
public interface Observer {
  /** The suppliers count all bytes on the worker's sockets. */
  record Worker(int rank, LongSupplier bytesSent, LongSupplier bytesReceived) {}

  /** Comes before all else but {@link #close}. */
  void joined(Worker worker);

  /** The world's view as this observer begins, and then each new one. */
  void viewed(int number, List<Integer> members);

  void called(Activity activity);

  /** A call could not go on without these peers. A long wait comes in parts. */
  void waited(String group, List<Integer> peers, long startNs, long endNs);

  void measured(String group, String reducer, double residualNorm);

  /** The world has failed, whether or not a call was running. */
  default void failed(String reason) {}

  default void close() {}
}
