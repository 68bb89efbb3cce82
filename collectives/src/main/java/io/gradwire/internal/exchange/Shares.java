package io.gradwire.internal.exchange;

import java.util.Arrays;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The fraction of a dense tensor that each member owns, in a group of three or more. The owner of a fraction f sends and receives 1 + (N-2)f tensors, and a round lasts as long as the slowest member needs for that. */
final class Shares {
  private final double[] fractions;
  private final boolean equal;

  private Shares(double[] fractions, boolean equal) {
    this.fractions = fractions;
    this.equal = equal;
  }

  static Shares equal(int members) {
    return new Shares(DoubleStream.generate(() -> 1.0 / members).limit(members).toArray(), true);
  }

  /** Returns the shares that minimize the round time on links of these rates, which must not all be 0. The j fastest members own everything and all take the time T = (N-2+j)/(B1+...+Bj). The others need at least that long just to send their addends. */
  static Shares following(double... rates) {
    int members = rates.length;
    double[] ascending = DoubleStream.of(rates).sorted().toArray();
    double sum = 0;
    double time = 0;
    for (int owners = 1; owners <= members; owners++) {
      double rate = ascending[members - owners];
      sum += rate;
      double together = (members - 2 + owners) / sum;
      if (together * rate >= 1) {
        time = together;
      }
    }
    double[] fractions = new double[members];
    for (int member = 0; member < members; member++) {
      fractions[member] = Math.max(0, (time * rates[member] - 1) / (members - 2));
    }
    // Normalize, so that rounding cannot make two sets of shares with the same single owner
    // unequal.
    double total = DoubleStream.of(fractions).sum();
    Arrays.setAll(fractions, member -> fractions[member] / total);
    return new Shares(fractions, false);
  }

  int members() {
    return fractions.length;
  }

  boolean areEqual() {
    return equal;
  }

  double of(int member) {
    return fractions[member];
  }

  boolean favours(int member) {
    return !equal && fractions[member] * members() > 1;
  }

  /** Returns how many tensors a member sends in a round. It receives as many. */
  double load(int member) {
    return 1 + (members() - 2) * fractions[member];
  }

  /** Returns how long a round takes on links of these rates, per byte of its tensor. */
  double time(double... rates) {
    return IntStream.range(0, members()).mapToDouble(i -> load(i) / rates[i]).max().orElseThrow();
  }

  /** Returns where each member's range starts in a tensor of this length, followed by the length. */
  long[] cut(long length) {
    long[] bounds = new long[members() + 1];
    long equalLength = (length + members() - 1) / members();
    double sum = 0;
    for (int member = 1; member < members(); member++) {
      sum += fractions[member - 1];
      bounds[member] = Math.min(length, equal ? member * equalLength : Math.round(sum * length));
    }
    bounds[members()] = length;
    return bounds;
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Shares that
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
