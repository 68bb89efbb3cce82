package io.gradwire.experiments.invariants;

import java.util.List;
import java.util.Locale;

/**
 * What one worker got from one round.
 *
 * @param joined whether the worker joined or rejoined in this round
 * @param wrong the number of elements of an exact sum that differ from the contributors' sum
 * @param hash a hash of the result's bits
 * @param weights identifies the weights behind the worker's gradient, or is 0 if it contributed
 *     none
 * @param members all members, whether they contributed or not
 */
public record ObservedRoundResult(
    long round,
    boolean joined,
    int wrong,
    long hash,
    int weights,
    List<Integer> contributors,
    List<Integer> members) {
  /** Whether two workers hold the same result. */
  public boolean agreesWith(ObservedRoundResult other) {
    return hash == other.hash
        && contributors.equals(other.contributors)
        && members.equals(other.members);
  }

  String describeResult() {
    return String.format(Locale.ROOT, "hash %08x from ranks %s of %s", hash, contributors, members);
  }
}
