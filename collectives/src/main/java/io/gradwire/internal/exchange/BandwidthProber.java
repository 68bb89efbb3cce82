package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.LinkProbeHooks;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Measures the links of one view for {@link DenseExchange}. It keeps this member's sample of one
 * large dense round for the OPEN message of the next, and passes all members' samples to the {@link
 * OwnerShareBalancer}.
 */
final class BandwidthProber {
  /** The total bytes of a probe turn that had arrived at a point in time. */
  private record Arrival(long bytes, long atNs) {}

  private final LinkProbeHooks hooks;
  private final int self;
  private final OwnerShareBalancer balancer;
  private BandwidthSample sample = BandwidthSample.NOTHING;

  // The open round, if it is being measured.
  private @Nullable TensorPartition measured;
  private final Map<Integer, List<Arrival>> arrivalsByOwner = new HashMap<>();
  private long measuredBytes;
  private long startNs;
  private long senders;

  /** The shares under which the transport learned its pacing rates, or null after a probe. */
  private @Nullable OwnerShares pacedShares;

  private boolean batchesResults;

  BandwidthProber(LinkProbeHooks hooks, int self, int members) {
    this.hooks = hooks;
    this.self = self;
    balancer = new OwnerShareBalancer(members);
    pacedShares = balancer.shares();
  }

  /**
   * Partitions the round that is about to open. The round is measured if it is large and its call
   * lets every member contribute.
   */
  TensorPartition partition(long length, int elementBytes, boolean allMayContribute) {
    long bytes = length * elementBytes;
    batchesResults = false;
    if (!balancer.isWorthBalancing(bytes)) {
      return TensorPartition.withoutProbe(balancer.equalShares());
    }
    TensorPartition partition =
        allMayContribute
            ? balancer.partition(length, elementBytes)
            : TensorPartition.withoutProbe(balancer.shares());
    if (allMayContribute) {
      measured = partition;
      measuredBytes = bytes;
    }
    if (partition.isProbe() || !partition.shares().equals(pacedShares)) {
      batchesResults = !partition.isProbe() && partition.shares().isAboveAverage(self);
      pacedShares = partition.isProbe() ? null : partition.shares();
      hooks.resetPacing();
    }
    return partition;
  }

  /**
   * Whether this member should accumulate results before it sends any. Otherwise a fast owner sends
   * results only as fast as addends trickle in. TCP then never learns the rate of the slow links
   * that the results go to, and floods them after every pause.
   */
  boolean batchesResults() {
    return batchesResults;
  }

  /** Returns the sample to append to this member's OPEN message, or null. */
  @Nullable BandwidthSample sample() {
    return measured != null && hooks.measuresLinks() ? sample : null;
  }

  /**
   * Starts the clock. Every member has opened the round, so any further delay is due to the links.
   */
  void onAllOpened(List<RoundContributionMetadata> contributions, List<BandwidthSample> samples) {
    if (measured != null) {
      balancer.onRoundOpened(measured, measuredBytes, samples);
      startNs = hooks.nowNs();
      senders = contributions.stream().filter(RoundContributionMetadata::contributes).count();
    }
  }

  /**
   * Called when a probe moves to its next turn, which the pacing rates of the previous turn would
   * throttle.
   */
  void onNextTurn() {
    hooks.resetPacing();
  }

  /**
   * Counts a chunk of an owner's probe turn: an addend if this member is the owner, and otherwise a
   * result.
   */
  void recordArrival(int owner, int bytes) {
    List<Arrival> arrivals = arrivalsByOwner.computeIfAbsent(owner, unused -> new ArrayList<>());
    long before = arrivals.isEmpty() ? 0 : arrivals.get(arrivals.size() - 1).bytes;
    arrivals.add(new Arrival(before + bytes, hooks.nowNs()));
  }

  void onRoundFinished() {
    if (measured != null) {
      // Fewer than two contributors do not load the links as a normal round does.
      sample = senders < 2 ? BandwidthSample.NOTHING : sampleOf(measured);
      measured = null;
      arrivalsByOwner.clear();
    }
  }

  private BandwidthSample sampleOf(TensorPartition partition) {
    List<Integer> rates = new ArrayList<>();
    for (int owner : partition.probedOwners()) {
      // The owner measures all its connections together. A peer sees only one, and scales up.
      int connections = owner == self ? 1 : partition.shares().memberCount() - 1;
      rates.add((int) (connections * rate(arrivalsByOwner.getOrDefault(owner, List.of()))));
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
