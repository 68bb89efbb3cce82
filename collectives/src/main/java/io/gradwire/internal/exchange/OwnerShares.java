package io.gradwire.internal.exchange;

import java.util.Arrays;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The fraction of a dense tensor that each member owns, in a group of three or more. The owner of a
 * fraction f sends and receives 1 + (N-2)f tensors, and a round lasts as long as the slowest member
 * needs for that.
 *
 * <p>For example, links of 200, 100, 100 and 100 Mbit/s have the best shares 0.7, 0.1, 0.1 and 0.1,
 * which take 0.8 of the time of equal shares. With 400 in place of 200, that member owns everything
 * and a round takes 0.67 of the time.
 */
final class OwnerShares {
  private final double[] fractions;
  private final boolean equal;

  private OwnerShares(double[] fractions, boolean equal) {
    this.fractions = fractions;
    this.equal = equal;
  }

  static OwnerShares equal(int members) {
    return new OwnerShares(
        DoubleStream.generate(() -> 1.0 / members).limit(members).toArray(), true);
  }

  /**
   * Returns the shares that minimize the round time on links of these rates, which must not all be
   * 0. The j fastest members own everything and all take the time T = (N-2+j)/(B1+...+Bj). The
   * others need at least that long just to send their addends.
   */
  static OwnerShares optimalFor(double... rates) {
    int members = rates.length;
    double[] ascending = DoubleStream.of(rates).sorted().toArray();
    double sum = 0;
    double finishTime = 0;
    for (int owners = 1; owners <= members; owners++) {
      double rate = ascending[members - owners];
      sum += rate;
      double candidateTime = (members - 2 + owners) / sum;
      if (candidateTime * rate >= 1) {
        finishTime = candidateTime;
      }
    }
    double[] fractions = new double[members];
    for (int member = 0; member < members; member++) {
      fractions[member] = Math.max(0, (finishTime * rates[member] - 1) / (members - 2));
    }
    // Normalize, so that rounding cannot make two sets of shares with the same single owner
    // unequal.
    double total = DoubleStream.of(fractions).sum();
    Arrays.setAll(fractions, member -> fractions[member] / total);
    return new OwnerShares(fractions, false);
  }

  int memberCount() {
    return fractions.length;
  }

  boolean isEqualSplit() {
    return equal;
  }

  boolean isAboveAverage(int member) {
    return !equal && fractions[member] * memberCount() > 1;
  }

  /** Returns how many tensors a member sends in a round. It receives as many. */
  double load(int member) {
    return 1 + (memberCount() - 2) * fractions[member];
  }

  /** Returns how long a round takes on links of these rates, per byte of its tensor. */
  double roundTime(double... rates) {
    return IntStream.range(0, memberCount())
        .mapToDouble(i -> load(i) / rates[i])
        .max()
        .orElseThrow();
  }

  /**
   * Returns where each member's range starts in a tensor of this length, followed by the length.
   */
  long[] rangeBounds(long length) {
    long[] bounds = new long[memberCount() + 1];
    long equalLength = (length + memberCount() - 1) / memberCount();
    double sum = 0;
    for (int member = 1; member < memberCount(); member++) {
      sum += fractions[member - 1];
      bounds[member] = Math.min(length, equal ? member * equalLength : Math.round(sum * length));
    }
    bounds[memberCount()] = length;
    return bounds;
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof OwnerShares that
        && equal == that.equal
        && Arrays.equals(fractions, that.fractions);
  }

  @Override
  public int hashCode() {
    return Arrays.hashCode(fractions);
  }

  @Override
  public String toString() {
    return Arrays.toString(
        DoubleStream.of(fractions).map(f -> Math.round(f * 1e3) / 1e3).toArray());
  }
}
