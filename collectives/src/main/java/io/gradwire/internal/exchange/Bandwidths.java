package io.gradwire.internal.exchange;

import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.List;
import java.util.Queue;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;

/** What the members' readings say of each one's link, in bytes a microsecond. */
final class Bandwidths {
  private static final int KEPT_ROUNDS = 3;

  private record Pace(Shares shares, double microsPerByte) {}

  private final Queue<Pace> latest = new ArrayDeque<>();

  /** 0 where it is unknown. */
  private final double[] surveyed;

  Bandwidths(int members) {
    surveyed = new double[members];
  }

  /** Takes an ordinary round. */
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

  /**
   * A member that has had no turn counts as typical of those that have. No link is slower than what
   * it has just carried, which keeps a poor turn from making equal links look unequal.
   */
  double[] estimate() {
    double typical = median(Arrays.stream(surveyed));
    return IntStream.range(0, surveyed.length)
        .mapToDouble(i -> Math.max(carried(i), surveyed[i] > 0 ? surveyed[i] : typical))
        .toArray();
  }

  /** The lower median of the rates that are known, or 0. */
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
