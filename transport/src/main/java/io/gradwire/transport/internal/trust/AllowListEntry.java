package io.gradwire.transport.internal.trust;

import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * The roles and ranks that one line of an allow-list grants to a key.
 *
 * @param rankRanges the ranks that the key may take, or empty for any rank
 */
public record AllowListEntry(Set<PeerRole> roles, List<RankRange> rankRanges) {
  private static final Pattern RANKS = Pattern.compile("ranks?=(\\d{1,9})(?:-(\\d{1,9}))?");

  /** The ranks from {@code first} to {@code last}, inclusive. */
  record RankRange(int first, int last) {}

  /**
   * Parses the words after a fingerprint. The default role is worker. An error gives the position
   * of a bad word without quoting it.
   */
  public static AllowListEntry parse(String text) {
    Set<PeerRole> roles = EnumSet.noneOf(PeerRole.class);
    List<RankRange> rankRanges = new ArrayList<>();
    List<String> words =
        Pattern.compile("[,\\s]+")
            .splitAsStream(text.toLowerCase(Locale.ROOT).replaceAll("\\s*([=-])\\s*", "$1"))
            .filter(word -> !word.isEmpty())
            .toList();
    for (String word : words) {
      Matcher match = RANKS.matcher(word);
      PeerRole role =
          Stream.of(PeerRole.values())
              .filter(candidate -> word.equals(candidate.toString()))
              .findAny()
              .orElse(null);
      RankRange range = null;
      if (match.matches()) {
        int first = Integer.parseInt(match.group(1));
        range =
            new RankRange(first, match.group(2) == null ? first : Integer.parseInt(match.group(2)));
      }
      if (role != null) {
        roles.add(role);
      } else if (range != null && range.first <= range.last) {
        rankRanges.add(range);
      } else {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "word %d is none of worker, coordinator, server, relay, rank=N and rank=N-M",
                words.indexOf(word) + 1));
      }
    }
    if (roles.isEmpty() || !rankRanges.isEmpty()) {
      roles.add(PeerRole.WORKER);
    }
    return new AllowListEntry(roles, rankRanges);
  }

  /** Returns whether this rank is listed explicitly. */
  boolean listsRank(int rank) {
    return rankRanges.stream().anyMatch(range -> range.first <= rank && rank <= range.last);
  }

  boolean isForAnyRank() {
    return roles.contains(PeerRole.WORKER) && rankRanges.isEmpty();
  }
}
