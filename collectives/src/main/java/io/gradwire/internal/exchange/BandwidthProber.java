package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.LinkProbeHooks;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Measures the links of one view for {@link DenseExchange}. It keeps this member's sample of one
 * large dense round for the OPEN message of the next, and passes all members' samples to the {@link
 * PartitionBalancer}.
 */
final class BandwidthProber {
  /** An open round that is being measured. */
  private record MeasuredRound(TensorPartition partition, long bytes, ThroughputMeter meter) {}

  private final LinkProbeHooks hooks;
  private final int self;
  private final PartitionBalancer balancer;
  private BandwidthSample sample = BandwidthSample.NOTHING;
  private @Nullable MeasuredRound measuredRound;

  /** The shares under which the transport learned its pacing rates, or null after a probe. */
  private @Nullable OwnerShares pacedShares;

  private boolean batchesResults;

  BandwidthProber(LinkProbeHooks hooks, int self, int members) {
    this.hooks = hooks;
    this.self = self;
    balancer = new PartitionBalancer(members);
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
      measuredRound =
          new MeasuredRound(partition, bytes, new ThroughputMeter(hooks, self, partition));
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
    return measuredRound != null && hooks.measuresLinks() ? sample : null;
  }

  /** Called when every member has opened the round, with the samples that they sent. */
  void onAllOpened(List<RoundContribution> contributions, List<BandwidthSample> samples) {
    if (measuredRound != null) {
      balancer.onRoundOpened(measuredRound.partition, measuredRound.bytes, samples);
      measuredRound.meter.start(contributions);
    }
  }

  /**
   * Called when a probe moves to its next turn, which the pacing rates of the previous turn would
   * throttle.
   */
  void onNextTurn() {
    hooks.resetPacing();
  }

  /** Counts a chunk of an owner's probe turn. */
  void recordArrival(int owner, int bytes) {
    if (measuredRound != null) {
      measuredRound.meter.recordArrival(owner, bytes);
    }
  }

  void onRoundFinished() {
    if (measuredRound != null) {
      sample = measuredRound.meter.toSample();
      measuredRound = null;
    }
  }
}
