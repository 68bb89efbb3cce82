package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.LinkProbeHooks;
import java.util.ArrayList;
import java.util.List;

/** Times one dense round on this member, and produces its {@link BandwidthSample}. */
final class ThroughputMeter {
  /** The total bytes of a probe turn that had arrived at a point in time. */
  private record Arrival(long bytes, long atNs) {}

  private final LinkProbeHooks hooks;
  private final int self;
  private final TensorPartition partition;
  private final List<List<Arrival>> arrivalsByTurn = new ArrayList<>();
  private long startNs;
  private int senders;

  ThroughputMeter(LinkProbeHooks hooks, int self, TensorPartition partition) {
    this.hooks = hooks;
    this.self = self;
    this.partition = partition;
    partition.probedOwners().forEach(owner -> arrivalsByTurn.add(new ArrayList<>()));
  }

  /**
   * Starts the clock. Every member has opened the round, so any further delay is due to the links.
   */
  void start(List<RoundContribution> contributions) {
    startNs = hooks.nowNs();
    senders = (int) contributions.stream().filter(RoundContribution::contributes).count();
  }

  /**
   * Counts a chunk of an owner's probe turn: an addend if this member is the owner, and otherwise a
   * result.
   */
  void recordArrival(int owner, int bytes) {
    List<Arrival> arrivals = arrivalsByTurn.get(partition.probedOwners().indexOf(owner));
    long before = arrivals.isEmpty() ? 0 : arrivals.get(arrivals.size() - 1).bytes;
    arrivals.add(new Arrival(before + bytes, hooks.nowNs()));
  }

  BandwidthSample toSample() {
    // Fewer than two contributors do not load the links as a normal round does.
    if (senders < 2) {
      return BandwidthSample.NOTHING;
    }
    List<Integer> rates = new ArrayList<>();
    for (int turn = 0; turn < arrivalsByTurn.size(); turn++) {
      // The owner measures all its connections together. A peer sees only one of them, and scales
      // up.
      int connections =
          partition.probedOwners().get(turn) == self ? 1 : partition.shares().memberCount() - 1;
      rates.add((int) (connections * rate(arrivalsByTurn.get(turn))));
    }
    return new BandwidthSample(
        (int) Math.min(Integer.MAX_VALUE, (hooks.nowNs() - startNs) / 1000), rates);
  }

  /**
   * Returns bytes per millisecond, skipping the first quarter, in which TCP is still speeding up.
   */
  private static double rate(List<Arrival> arrivals) {
    if (arrivals.size() < 2) {
      return 0;
    }
    Arrival from = arrivals.get((arrivals.size() - 1) / 4);
    Arrival to = arrivals.get(arrivals.size() - 1);
    return to.atNs == from.atNs ? 0 : (to.bytes - from.bytes) * 1e6 / (to.atNs - from.atNs);
  }
}
