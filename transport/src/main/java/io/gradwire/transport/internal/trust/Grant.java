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
 * What a line of an allow-list gives a key, in the words after its fingerprint.
 *
 * @param spans the ranks that it may take, or none for any
 */
public record Grant(Set<Role> roles, List<Span> spans) {
  private static final Pattern RANKS = Pattern.compile("ranks?=(\\d{1,9})(?:-(\\d{1,9}))?");

  /** The ranks from {@code first} to {@code last}. */
  record Span(int first, int last) {}

  /**
   * A worker's, if the words name no role. An error gives a word's place, and does not quote it.
   */
  public static Grant parse(String text) {
    Set<Role> roles = EnumSet.noneOf(Role.class);
    List<Span> spans = new ArrayList<>();
    List<String> words =
        Pattern.compile("[,\\s]+")
            .splitAsStream(text.toLowerCase(Locale.ROOT).replaceAll("\\s*([=-])\\s*", "$1"))
            .filter(word -> !word.isEmpty())
            .toList();
    for (String word : words) {
      Matcher match = RANKS.matcher(word);
      Role role =
          Stream.of(Role.values())
              .filter(some -> word.equals(some.toString()))
              .findAny()
              .orElse(null);
      Span span = null;
      if (match.matches()) {
        int first = Integer.parseInt(match.group(1));
        span = new Span(first, match.group(2) == null ? first : Integer.parseInt(match.group(2)));
      }
      if (role != null) {
        roles.add(role);
      } else if (span != null && span.first <= span.last) {
        spans.add(span);
      } else {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "word %d is none of worker, coordinator, server, relay, rank=N and rank=N-M",
                words.indexOf(word) + 1));
      }
    }
    if (roles.isEmpty() || !spans.isEmpty()) {
      roles.add(Role.WORKER);
    }
    return new Grant(roles, spans);
  }

  /** Whether it gives this rank by its number. */
  boolean names(int rank) {
    return spans.stream().anyMatch(span -> span.first <= rank && rank <= span.last);
  }

  boolean isForAnyRank() {
    return roles.contains(Role.WORKER) && spans.isEmpty();
  }
}
