package io.gradwire.internal.exchange;

import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.List;
import java.util.Queue;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;

/**
 * Estimates the bandwidth of each member's link, in bytes per microsecond, for {@link
 * OwnerShareBalancer}.
 *
 * <p>A probe turn shows the slower of a link's two directions, and at most N-1 times the rate of
 * the slowest link. If a member sent its peers different samples, their ranges would differ and the
 * call would fail.
 */
final class MemberBandwidthEstimator {
  private static final int KEPT_ROUNDS = 3;

  private record RoundSpeed(OwnerShares shares, double microsPerByte) {}

  private final Queue<RoundSpeed> recentRounds = new ArrayDeque<>();

  /** By member, the rate that the last probe measured, or 0 if unknown. */
  private final double[] probedRates;

  MemberBandwidthEstimator(int members) {
    probedRates = new double[members];
  }

  /** Records the speed of a round that was not a probe. */
  void recordRound(OwnerShares shares, double microsPerByte) {
    recentRounds.add(new RoundSpeed(shares, microsPerByte));
    if (recentRounds.size() > KEPT_ROUNDS) {
      recentRounds.remove();
    }
  }

  void recordProbe(List<Integer> turns, List<BandwidthSample> samples) {
    for (int turn = 0; turn < turns.size(); turn++) {
      int turnIndex = turn;
      probedRates[turns.get(turn)] =
          median(samples.stream().mapToDouble(each -> each.rate(turnIndex) / 1e3));
    }
  }

  /**
   * Returns each member's rate. A member that has not been probed gets the median of the others. No
   * estimate is below the rate that the link achieved in recent rounds, so one bad probe cannot
   * make equal links look unequal.
   */
  double[] estimate() {
    double typical = median(Arrays.stream(probedRates));
    return IntStream.range(0, probedRates.length)
        .mapToDouble(i -> Math.max(achievedRate(i), probedRates[i] > 0 ? probedRates[i] : typical))
        .toArray();
  }

  /** Returns the lower median of the known rates, or 0 if there are none. */
  private static double median(DoubleStream rates) {
    double[] known = rates.filter(rate -> rate > 0).sorted().toArray();
    return known.length == 0 ? 0 : known[(known.length - 1) / 2];
  }

  private double achievedRate(int member) {
    return recentRounds.stream()
        .mapToDouble(speed -> speed.shares.load(member) / speed.microsPerByte)
        .max()
        .orElseThrow();
  }
}
