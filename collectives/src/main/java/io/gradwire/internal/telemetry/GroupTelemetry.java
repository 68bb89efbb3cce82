package io.gradwire.internal.telemetry;

import java.util.List;
import java.util.function.DoubleSupplier;
import java.util.function.IntUnaryOperator;
import java.util.function.Supplier;

/**
 * Reports the events of one group to the worker's observers, translating the group's ranks to world
 * ranks. Any thread may use it.
 */
public final class GroupTelemetry {
  private static final long RESIDUAL_PERIOD_NS = 1_000_000_000;

  /** The time between two measurements of a residual is at least this many times what one takes. */
  private static final int RESIDUAL_PAUSE_FACTOR = 200;

  private final TelemetryDispatcher observers;
  private final String group;
  private final IntUnaryOperator worldRank;

  /** Creates the telemetry of the world group. */
  public GroupTelemetry(TelemetryDispatcher observers) {
    this(observers, "", rank -> rank);
  }

  private GroupTelemetry(TelemetryDispatcher observers, String group, IntUnaryOperator worldRank) {
    this.observers = observers;
    this.group = group;
    this.worldRank = worldRank;
  }

  /** Returns the telemetry of a sub-group that consists of these ranks of this group. */
  public GroupTelemetry forSubgroup(String path, List<Integer> ranks) {
    return new GroupTelemetry(observers, path, rank -> worldRank.applyAsInt(ranks.get(rank)));
  }

  public TelemetryDispatcher observers() {
    return observers;
  }

  public boolean isWorld() {
    return group.isEmpty();
  }

  public boolean isEnabled() {
    return !observers.isEmpty();
  }

  /** Reports a call that has just ended. See {@link CallEvent}. */
  public void reportCall(String call, long round, long startNs, Supplier<CallStats> stats) {
    if (isEnabled()) {
      CallEvent event = new CallEvent(group, call, round, startNs, System.nanoTime(), stats.get());
      observers.notifyObservers(observer -> observer.onCallFinished(event));
    }
  }

  /** Reports that a call has waited for these ranks of the group from {@code startNs} until now. */
  public void reportWait(List<Integer> ranks, long startNs) {
    if (isEnabled() && !ranks.isEmpty()) {
      long endNs = System.nanoTime();
      List<Integer> peers = ranks.stream().map(worldRank::applyAsInt).toList();
      observers.notifyObservers(observer -> observer.onWaited(group, peers, startNs, endNs));
    }
  }

  public void reportView(int number, List<Integer> ranks) {
    if (isWorld()) {
      observers.onViewChanged(number, ranks);
    }
  }

  public void reportFailure(String reason) {
    if (isWorld()) {
      observers.onFailed(reason);
    }
  }

  /**
   * Returns a task for a reducer to run after each step. It reports the residual's norm only now
   * and then, since computing that takes a pass over the residual.
   */
  public Runnable residualReporter(String reducer, DoubleSupplier sumOfSquares) {
    return new Runnable() {
      private volatile long dueNs = System.nanoTime();

      @Override
      public void run() {
        long startNs = System.nanoTime();
        if (isEnabled() && startNs - dueNs >= 0) {
          double norm = Math.sqrt(sumOfSquares.getAsDouble());
          long tookNs = System.nanoTime() - startNs;
          dueNs = startNs + Math.max(RESIDUAL_PERIOD_NS, RESIDUAL_PAUSE_FACTOR * tookNs);
          observers.notifyObservers(observer -> observer.onResidualMeasured(group, reducer, norm));
        }
      }
    };
  }
}
