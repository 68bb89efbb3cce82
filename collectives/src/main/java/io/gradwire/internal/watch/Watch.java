package io.gradwire.internal.watch;

import java.util.List;
import java.util.function.DoubleSupplier;
import java.util.function.IntUnaryOperator;
import java.util.function.Supplier;

/** Reports the events of one group to the worker's observers, translating the group's ranks to world ranks. Any thread may use it. */
public final class Watch {
  private static final long RESIDUAL_PERIOD_NS = 1_000_000_000;

  /** The time between two measurements of a residual is at least this many times what one takes. */
  private static final int RESIDUAL_THRIFT = 200;

  private final Audience audience;
  private final String group;
  private final IntUnaryOperator worldRank;

  /** Creates the telemetry of the world group. */
  public Watch(Audience audience) {
    this(audience, "", rank -> rank);
  }

  private Watch(Audience audience, String group, IntUnaryOperator worldRank) {
    this.audience = audience;
    this.group = group;
    this.worldRank = worldRank;
  }

  /** Returns the telemetry of a sub-group that consists of these ranks of this group. */
  public Watch within(String path, List<Integer> ranks) {
    return new Watch(audience, path, rank -> worldRank.applyAsInt(ranks.get(rank)));
  }

  public Audience audience() {
    return audience;
  }

  public boolean isOfWorld() {
    return group.isEmpty();
  }

  public boolean isOn() {
    return !audience.isEmpty();
  }

  /** Reports a call that has just ended. See {@link Activity}. */
  public void called(String call, long round, long startNs, Supplier<Effort> effort) {
    if (isOn()) {
      Activity activity =
          new Activity(group, call, round, startNs, System.nanoTime(), effort.get());
      audience.tell(observer -> observer.called(activity));
    }
  }

  /** Reports that a call has waited for these ranks of the group from {@code startNs} until now. */
  public void waited(List<Integer> ranks, long startNs) {
    if (isOn() && !ranks.isEmpty()) {
      long endNs = System.nanoTime();
      List<Integer> peers = ranks.stream().map(worldRank::applyAsInt).toList();
      audience.tell(observer -> observer.waited(group, peers, startNs, endNs));
    }
  }

  public void viewed(int number, List<Integer> ranks) {
    if (isOfWorld()) {
      audience.viewed(number, ranks);
    }
  }

  public void failed(String reason) {
    if (isOfWorld()) {
      audience.failed(reason);
    }
  }

  /** Returns a task for a reducer to run after each step. It reports the residual's norm only now and then, since computing that takes a pass over the residual. */
  public Runnable residual(String reducer, DoubleSupplier squares) {
    return new Runnable() {
      private volatile long dueNs = System.nanoTime();

      @Override
      public void run() {
        long startNs = System.nanoTime();
        if (isOn() && startNs - dueNs >= 0) {
          double norm = Math.sqrt(squares.getAsDouble());
          long tookNs = System.nanoTime() - startNs;
          dueNs = startNs + Math.max(RESIDUAL_PERIOD_NS, RESIDUAL_THRIFT * tookNs);
          audience.tell(observer -> observer.measured(group, reducer, norm));
        }
      }
    };
  }
}
