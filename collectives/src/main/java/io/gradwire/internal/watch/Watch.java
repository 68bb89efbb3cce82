package io.gradwire.internal.watch;

import java.util.List;
import java.util.function.DoubleSupplier;
import java.util.function.IntUnaryOperator;
import java.util.function.Supplier;

/** Tells a worker's audience what it does in one of its groups. Any thread may use it. */
public final class Watch {
  private static final long RESIDUAL_PERIOD_NS = 1_000_000_000;

  /** Measuring a residual takes at most one part in so many of a worker's time. */
  private static final int RESIDUAL_THRIFT = 200;

  private final Audience audience;
  private final String group;
  private final IntUnaryOperator worldRank;

  /** The world's. */
  public Watch(Audience audience) {
    this(audience, "", rank -> rank);
  }

  private Watch(Audience audience, String group, IntUnaryOperator worldRank) {
    this.audience = audience;
    this.group = group;
    this.worldRank = worldRank;
  }

  /** That of a sub-group of these ranks. */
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

  /** A call that began then has just ended. See {@link Activity}. */
  public void called(String call, long round, long startNs, Supplier<Effort> effort) {
    if (isOn()) {
      Activity activity =
          new Activity(group, call, round, startNs, System.nanoTime(), effort.get());
      audience.tell(observer -> observer.called(activity));
    }
  }

  /** A call has waited since then for these ranks of the group. */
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

  /**
   * Returns what a reducer runs after each step. Now and then that asks for the sum of its
   * residual's squares, which takes a pass.
   */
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
