package io.gradwire.internal.exchange;

import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Decides how much of a large dense tensor each member owns, so that members on fast links do more
 * of the work. There is one for each view, run by {@link BandwidthProber}.
 *
 * <p>Its only inputs are the rounds' sizes and the samples in their OPEN messages. Every member
 * sees the same ones, so all decide alike without extra messages. The samples of round r arrive
 * with round r + 1, and so affect round r + 2.
 *
 * <p>The third large round is a probe, in which up to four owners take turns of about a second. New
 * shares are then on trial in an {@link OwnerShareTrial}. If they fail, the fallback shares are
 * tried, and then equal ones.
 */
final class OwnerShareBalancer {
  static final int MAX_TURNS = 4;

  private static final Logger LOG = LoggerFactory.getLogger(OwnerShareBalancer.class);

  /**
   * Shorter ranges end before their rate can be measured, and are bound by latency, not bandwidth.
   */
  private static final long MIN_RANGE_BYTES = 256 * 1024;

  /** The target length of a probe turn on the slowest link, if the tensor is large enough. */
  private static final double TURN_MICROS = 1e6;

  /**
   * The pause before the next probe, as a multiple of the time spent on the last probe or lost to
   * bad shares.
   */
  private static final int PROBE_INTERVAL_FACTOR = 50;

  /** The shorter factor that applies until every member has been probed once. */
  private static final int INITIAL_PROBE_INTERVAL_FACTOR = 5;

  private record OpenedRound(TensorPartition partition, long bytes) {}

  private final int members;
  private final OwnerShares equalShares;
  private final MemberBandwidthEstimator bandwidths;
  private final OwnerShareTrial trial = new OwnerShareTrial();
  private OwnerShares shares;

  /** The shares to try before going back to equal ones, if the current shares prove too slow. */
  private @Nullable OwnerShares fallback;

  private @Nullable OpenedRound awaitingSamples;
  private double microsPerByte;
  private double microsUntilProbe;
  private long turnsTaken;

  OwnerShareBalancer(int members) {
    this.members = members;
    equalShares = OwnerShares.equal(members);
    shares = equalShares;
    bandwidths = new MemberBandwidthEstimator(members);
  }

  /**
   * Whether unequal shares could speed up a round. Two members each move one tensor whatever their
   * shares.
   */
  boolean isWorthBalancing(long bytes) {
    return members > 2 && bytes / members >= MIN_RANGE_BYTES;
  }

  OwnerShares shares() {
    return shares;
  }

  OwnerShares equalShares() {
    return equalShares;
  }

  /**
   * Partitions a measured round that {@link #isWorthBalancing}, and makes it a probe if one is due.
   */
  TensorPartition partition(long length, int elementBytes) {
    if (microsPerByte == 0
        || microsUntilProbe > 0
        || (awaitingSamples != null && awaitingSamples.partition.isProbe())) {
      return TensorPartition.withoutProbe(shares);
    }
    List<Integer> turns =
        IntStream.range(0, Math.min(members, MAX_TURNS))
            .mapToObj(turn -> (int) ((turnsTaken + turn) % members))
            .toList();
    // Under equal shares a link carries 2(N-1)/N tensors in a round. In a turn it carries N-1
    // ranges.
    long bytes = Math.max(MIN_RANGE_BYTES, (long) (2 * TURN_MICROS / microsPerByte / members));
    return new TensorPartition(shares, turns, Math.min(length / members, bytes / elementBytes));
  }

  /**
   * Called when all members have opened a round. The samples describe the previous measured round.
   * If any member sent none, the shares become equal.
   */
  void onRoundOpened(TensorPartition partition, long bytes, List<BandwidthSample> samples) {
    OpenedRound previous = awaitingSamples;
    awaitingSamples = new OpenedRound(partition, bytes);
    if (samples.size() < members) {
      adopt(equalShares, null);
      microsPerByte = 0;
    } else if (previous != null) {
      int micros = samples.stream().mapToInt(BandwidthSample::micros).max().orElseThrow();
      if (previous.partition.isProbe()) {
        recordProbeRound(previous, micros, samples);
      } else if (micros > 0) {
        recordNormalRound(previous, micros);
      }
    }
  }

  private void recordNormalRound(OpenedRound previous, int micros) {
    OwnerShares used = previous.partition.shares();
    LOG.debug("{} bytes in shares of {} took {} ms", previous.bytes, used, micros / 1000);
    microsPerByte = (double) micros / previous.bytes;
    microsUntilProbe -= micros;
    bandwidths.recordRound(used, microsPerByte);
    trial.recordRound(used, previous.bytes, micros);
    if (trial.hasFailed()) {
      LOG.debug(
          "The owner shares {} were not fast enough compared with equal shares, so they are"
              + " dropped",
          shares);
      microsUntilProbe = Math.max(0, microsUntilProbe) + PROBE_INTERVAL_FACTOR * trial.lostMicros();
      adopt(fallback == null ? equalShares : fallback, null);
    } else if (!shares.isEqualSplit() && used.isEqualSplit()) {
      // The round after a probe may show that a link which looked slow is not.
      chooseShares();
    }
  }

  private void recordProbeRound(OpenedRound previous, int micros, List<BandwidthSample> samples) {
    List<Integer> turns = previous.partition.probedOwners();
    turnsTaken += turns.size();
    microsUntilProbe =
        Math.max(micros, microsPerByte * previous.bytes)
            * (turnsTaken < members ? INITIAL_PROBE_INTERVAL_FACTOR : PROBE_INTERVAL_FACTOR);
    bandwidths.recordProbe(turns, samples);
    chooseShares();
    LOG.debug(
        "A bandwidth probe of {} ms measured links of {} Mbit/s, so the owner shares are {}",
        micros / 1000,
        Arrays.stream(bandwidths.estimate())
            .mapToObj(rate -> Math.round(rate * Byte.SIZE))
            .toList(),
        shares);
  }

  private void chooseShares() {
    List<OwnerShares> choices = OwnerShareCandidates.propose(bandwidths.estimate(), shares);
    if (!choices.get(0).equals(shares)) {
      adopt(choices.get(0), choices.size() > 1 ? choices.get(1) : null);
    }
  }

  private void adopt(OwnerShares next, @Nullable OwnerShares nextFallback) {
    shares = next;
    fallback = nextFallback;
    trial.begin(next, nextFallback != null);
  }
}
