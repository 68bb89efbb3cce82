package io.gradwire.internal.call;

import io.gradwire.Round;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.Locale;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * Counts how many rounds in a row each rank was left out for NaN or infinity, and fails the step at
 * a limit.
 */
public final class NonFiniteCounter {
  /** About twice the steps that a loss scaler needs to come down from its initial scale. */
  public static final int LIMIT = 32;

  private final SortedMap<Integer, Integer> streakByRank = new TreeMap<>();

  /**
   * Counts a round. Every rank sees the same rounds, so all throw together and the group stays in
   * step.
   */
  public void count(String title, Round round) {
    streakByRank
        .keySet()
        .removeIf(rank -> !round.leftOut().containsKey(rank) || round.joined().contains(rank));
    int worstRank = -1;
    int longest = 0;
    for (Map.Entry<Integer, Round.Reason> entry : round.leftOut().entrySet()) {
      int streak =
          entry.getValue() == Round.Reason.NOT_FINITE
              ? streakByRank.merge(entry.getKey(), 1, Integer::sum)
              : 0;
      if (streak > longest) {
        longest = streak;
        worstRank = entry.getKey();
      }
    }
    if (longest >= LIMIT) {
      throw new NonFiniteException(
          String.format(
              Locale.ROOT,
              "%s round %d: the gradient of rank %d has held NaN or infinity, or been too large, %d"
                  + " times in a row; lower the learning rate, or check that rank's data",
              title,
              round.number(),
              worstRank,
              longest));
    }
  }

  void write(ByteBuf out) {
    WireReader.writeList(
        out,
        streakByRank.entrySet(),
        entry -> out.writeIntLE(entry.getKey()).writeIntLE(entry.getValue()));
  }

  void read(WireReader in) {
    streakByRank.clear();
    in.readList(() -> Map.entry(in.readInt(), in.readInt()))
        .forEach(entry -> streakByRank.put(entry.getKey(), entry.getValue()));
  }
}
