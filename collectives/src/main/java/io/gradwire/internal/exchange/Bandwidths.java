package io.gradwire.internal.exchange;

import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.List;
import java.util.Queue;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;

/** Estimates the bandwidth of each member's link, in bytes per microsecond, for {@link Allotment}. */
final class Bandwidths {
  private static final int KEPT_ROUNDS = 3;

  private record Pace(Shares shares, double microsPerByte) {}

  private final Queue<Pace> latest = new ArrayDeque<>();

  /** By member, the rate that the last probe measured, or 0 if unknown. */
  private final double[] surveyed;

  Bandwidths(int members) {
    surveyed = new double[members];
  }

  /** Records the speed of a round that was not a probe. */
  void moved(Shares shares, double microsPerByte) {
    latest.add(new Pace(shares, microsPerByte));
    if (latest.size() > KEPT_ROUNDS) {
      latest.remove();
    }
  }

  void surveyed(List<Integer> turns, List<Reading> readings) {
    for (int turn = 0; turn < turns.size(); turn++) {
      int at = turn;
      surveyed[turns.get(turn)] =
          median(readings.stream().mapToDouble(each -> each.rate(at) / 1e3));
    }
  }

  /** Returns each member's rate. A member that has not been probed gets the median of the others. No estimate is below the rate that the link achieved in recent rounds, so one bad probe cannot make equal links look unequal. */
  double[] estimate() {
    double typical = median(Arrays.stream(surveyed));
    return IntStream.range(0, surveyed.length)
        .mapToDouble(i -> Math.max(carried(i), surveyed[i] > 0 ? surveyed[i] : typical))
        .toArray();
  }

  /** Returns the lower median of the known rates, or 0 if there are none. */
  private static double median(DoubleStream rates) {
    double[] known = rates.filter(rate -> rate > 0).sorted().toArray();
    return known.length == 0 ? 0 : known[(known.length - 1) / 2];
  }

  private double carried(int member) {
    return latest.stream()
        .mapToDouble(pace -> pace.shares.load(member) / pace.microsPerByte)
        .max()
        .orElseThrow();
  }
}
