package io.gradwire.internal.telemetry;

import java.util.List;
import java.util.function.LongSupplier;

/**
 * Receives a worker's events, for the trace or for metrics. It is called on the threads that do the
 * work, so it must be fast and thread-safe. Ranks are world ranks, and times are from {@link
 * System#nanoTime}.
 */
public interface TelemetryObserver {
  /** The observed worker. The suppliers count all bytes on its sockets. */
  record Worker(
      int rank, LongSupplier bytesSent, LongSupplier bytesReceived, TrainingMeter training) {}

  /** Called before any other method except {@link #close}. */
  void onJoined(Worker worker);

  /**
   * Called with the world's current view when this observer starts, and then with each new view.
   */
  void onViewChanged(int number, List<Integer> members);

  void onCallFinished(CallEvent event);

  /** Called after a call was blocked on these peers. A long wait is reported in several parts. */
  void onWaited(String group, List<Integer> peers, long startNs, long endNs);

  void onResidualMeasured(String group, String reducer, double residualNorm);

  /** The world has failed, whether or not a call was running. */
  default void failed(String reason) {}

  default void close() {}
}
