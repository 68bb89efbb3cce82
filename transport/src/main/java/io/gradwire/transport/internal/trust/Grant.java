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
 * @param spans the ranks that the key may take, or empty for any rank
 */
public record Grant(Set<Role> roles, List<Span> spans) {
  private static final Pattern RANKS = Pattern.compile("ranks?=(\\d{1,9})(?:-(\\d{1,9}))?");

  /** The ranks from {@code first} to {@code last}, inclusive. */
  record Span(int first, int last) {}

  /** Parses the words after a fingerprint. The default role is worker. An error gives the position of a bad word without quoting it. */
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

  /** Returns whether this rank is listed explicitly. */
  boolean names(int rank) {
    return spans.stream().anyMatch(span -> span.first <= rank && rank <= span.last);
  }

  boolean isForAnyRank() {
    return roles.contains(Role.WORKER) && spans.isEmpty();
  }
}
