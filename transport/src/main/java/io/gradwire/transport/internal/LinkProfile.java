package io.gradwire.transport.internal;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/**
 * The rates and latency of a worker's emulated link. All of the worker's connections share the two
 * rates, which are in bits per second.
 *
 * @param jitter the maximum deviation of the round-trip time, in either direction
 */
public record LinkProfile(double up, double down, Duration roundTrip, Duration jitter) {
  private static final double MIN_RATE = 1000;
  private static final Duration MAX_ROUND_TRIP = Duration.ofMinutes(1);
  private static final List<String> POSITIONAL_KEYS = List.of("rate", "rtt", "jitter");
  private static final List<String> KEYS = List.of("rate", "up", "down", "rtt", "jitter");

  /**
   * Parses {@code RATE[,RTT[,JITTER]]}. Fields may also be written as {@code key=value}, and {@code
   * up=} and {@code down=} set different rates.
   */
  public static LinkProfile parse(String text) {
    Map<String, String> fields = new HashMap<>();
    String[] words = text.split(",", -1);
    for (int i = 0; i < words.length; i++) {
      String[] pair = words[i].split("=", 2);
      String positional = i < POSITIONAL_KEYS.size() ? POSITIONAL_KEYS.get(i) : "";
      String key = pair.length == 2 ? pair[0].strip().toLowerCase(Locale.ROOT) : positional;
      if (!KEYS.contains(key) || fields.put(key, pair[pair.length - 1]) != null) {
        throw error(text, "\"" + words[i] + "\" is unknown or given twice");
      }
    }
    String up = fields.getOrDefault("up", fields.get("rate"));
    String down = fields.getOrDefault("down", fields.get("rate"));
    if (up == null || down == null) {
      throw error(text, "it needs a rate each way");
    }
    LinkProfile link =
        new LinkProfile(
            UnitParser.parseRate("the link's rate", up),
            UnitParser.parseRate("the link's rate", down),
            UnitParser.parseDuration("the link's round trip", fields.getOrDefault("rtt", "0ms")),
            UnitParser.parseDuration("the link's jitter", fields.getOrDefault("jitter", "0ms")));
    if (Math.min(link.up, link.down) < MIN_RATE) {
      throw error(text, "a rate must be at least 1kbit");
    }
    if (link.jitter.compareTo(link.roundTrip) > 0 || link.roundTrip.compareTo(MAX_ROUND_TRIP) > 0) {
      throw error(
          text, "the round trip must be at most 60s, and the jitter at most the round trip");
    }
    return link;
  }

  private static IllegalArgumentException error(String text, String problem) {
    return new IllegalArgumentException(
        "link \""
            + text
            + "\": "
            + problem
            + "; write 100mbit,50ms or up=20mbit,down=100mbit,rtt=50ms,jitter=5ms");
  }

  @Override
  public String toString() {
    boolean symmetric = up == down;
    return (symmetric
            ? UnitParser.formatRate(up) + ","
            : "up=" + UnitParser.formatRate(up) + ",down=" + UnitParser.formatRate(down) + ",rtt=")
        + UnitParser.format(roundTrip)
        + (jitter.isZero() ? "" : ",jitter=" + UnitParser.format(jitter));
  }
}
