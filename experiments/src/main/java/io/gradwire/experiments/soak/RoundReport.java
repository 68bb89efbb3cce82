package io.gradwire.experiments.soak;

import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * One soak worker's report of one round, sent to the launcher as a line of text.
 *
 * @param joined whether the worker joined or rejoined in this round
 * @param wrong the number of elements of an exact sum that differ from the contributors' sum
 * @param hash a hash of the result's bits
 * @param weights identifies the weights behind the worker's gradient, or is 0 if it contributed
 *     none
 * @param members all members, whether they contributed or not
 */
public record RoundReport(
    long round,
    boolean joined,
    int wrong,
    long hash,
    int weights,
    List<Integer> contributors,
    List<Integer> members) {

  /** Whether two workers hold the same result. */
  boolean agreesWith(RoundReport other) {
    return hash == other.hash
        && contributors.equals(other.contributors)
        && members.equals(other.members);
  }

  String describeResult() {
    return String.format(Locale.ROOT, "hash %08x from ranks %s of %s", hash, contributors, members);
  }

  /** Formats this report as one line, which {@link #parse} reads. */
  public String encode() {
    return round
        + " "
        + joined
        + " "
        + wrong
        + " "
        + hash
        + " "
        + weights
        + " "
        + encode(contributors)
        + " "
        + encode(members);
  }

  private static String encode(List<Integer> ranks) {
    return ranks.stream().map(String::valueOf).collect(Collectors.joining(","));
  }

  /**
   * Parses a line that {@link #encode} wrote.
   *
   * @throws IllegalArgumentException if the line is not a report
   */
  public static RoundReport parse(String line) {
    String[] words = line.split(" ", -1);
    if (words.length != 7) {
      throw new IllegalArgumentException("\"" + line + "\" does not describe a round");
    }
    return new RoundReport(
        Long.parseLong(words[0]),
        Boolean.parseBoolean(words[1]),
        Integer.parseInt(words[2]),
        Long.parseLong(words[3]),
        Integer.parseInt(words[4]),
        ranks(words[5]),
        ranks(words[6]));
  }

  private static List<Integer> ranks(String word) {
    return word.isEmpty() ? List.of() : Stream.of(word.split(",")).map(Integer::valueOf).toList();
  }
}
