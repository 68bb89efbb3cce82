package io.gradwire.internal.exchange;

import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Decides how much of a large dense tensor each member owns, so that members on fast links do more of the work. There is one for each view, run by {@link Surveyor}.
 * <p>Its only inputs are the rounds' sizes and the samples in their OPEN messages. Every member sees the same ones, so all decide alike without extra messages. The samples of round r arrive with round r + 1, and so affect round r + 2.
 */
final class Allotment {
  static final int MAX_TURNS = 4;

  private static final Logger LOG = LoggerFactory.getLogger(Allotment.class);

  /** Shorter ranges end before their rate can be measured, and are bound by latency, not bandwidth. */
  private static final long MIN_RANGE_BYTES = 256 * 1024;

  /** The target length of a probe turn on the slowest link, if the tensor is large enough. */
  private static final double TURN_MICROS = 1e6;

  /** The pause before the next probe, as a multiple of the time spent on the last probe or lost to bad shares. */
  private static final int PATIENCE = 50;

  /** The shorter factor that applies until every member has been probed once. */
  private static final int FIRST_PATIENCE = 5;

  private record Past(Division division, long bytes) {}

  private final int members;
  private final Shares equal;
  private final Bandwidths bandwidths;
  private final Trial trial = new Trial();
  private Shares shares;

  /** The shares to try before going back to equal ones, if the current shares prove too slow. */
  private @Nullable Shares fallback;

  private @Nullable Past unread;
  private double microsPerByte;
  private double microsToSurvey;
  private long turnsTaken;

  Allotment(int members) {
    this.members = members;
    equal = Shares.equal(members);
    shares = equal;
    bandwidths = new Bandwidths(members);
  }

  /** Whether unequal shares could speed up a round. Two members each move one tensor whatever their shares. */
  boolean covers(long bytes) {
    return members > 2 && bytes / members >= MIN_RANGE_BYTES;
  }

  Shares shares() {
    return shares;
  }

  Shares equalShares() {
    return equal;
  }

  /** Partitions a measured round that {@link #covers}, and makes it a probe if one is due. */
  Division divide(long length, int width) {
    if (microsPerByte == 0
        || microsToSurvey > 0
        || (unread != null && unread.division.isSurvey())) {
      return Division.by(shares);
    }
    List<Integer> turns =
        IntStream.range(0, Math.min(members, MAX_TURNS))
            .mapToObj(turn -> (int) ((turnsTaken + turn) % members))
            .toList();
    // Under equal shares a link carries 2(N-1)/N tensors in a round. In a turn it carries N-1
    // ranges.
    long bytes = Math.max(MIN_RANGE_BYTES, (long) (2 * TURN_MICROS / microsPerByte / members));
    return new Division(shares, turns, Math.min(length / members, bytes / width));
  }

  /** Called when all members have opened a round. The samples describe the previous measured round. If any member sent none, the shares become equal. */
  void opened(Division division, long bytes, List<Reading> readings) {
    Past past = unread;
    unread = new Past(division, bytes);
    if (readings.size() < members) {
      adopt(equal, null);
      microsPerByte = 0;
    } else if (past != null) {
      int micros = readings.stream().mapToInt(Reading::micros).max().orElseThrow();
      if (past.division.isSurvey()) {
        surveyed(past, micros, readings);
      } else if (micros > 0) {
        timed(past, micros);
      }
    }
  }

  private void timed(Past past, int micros) {
    Shares used = past.division.shares();
    LOG.debug("{} bytes in shares of {} took {} ms", past.bytes, used, micros / 1000);
    microsPerByte = (double) micros / past.bytes;
    microsToSurvey -= micros;
    bandwidths.moved(used, microsPerByte);
    trial.add(used, past.bytes, micros);
    if (trial.hasFailed()) {
      LOG.debug("The owner shares {} were not fast enough compared with equal shares, so they are dropped", shares);
      microsToSurvey = Math.max(0, microsToSurvey) + PATIENCE * trial.lostMicros();
      adopt(fallback == null ? equal : fallback, null);
    } else if (!shares.areEqual() && used.areEqual()) {
      // The round after a probe may show that a link which looked slow is not.
      choose();
    }
  }

  private void surveyed(Past past, int micros, List<Reading> readings) {
    List<Integer> turns = past.division.turns();
    turnsTaken += turns.size();
    microsToSurvey =
        Math.max(micros, microsPerByte * past.bytes)
            * (turnsTaken < members ? FIRST_PATIENCE : PATIENCE);
    bandwidths.surveyed(turns, readings);
    choose();
    LOG.debug(
        "A bandwidth probe of {} ms measured links of {} Mbit/s, so the owner shares are {}",
        micros / 1000,
        Arrays.stream(bandwidths.estimate())
            .mapToObj(rate -> Math.round(rate * Byte.SIZE))
            .toList(),
        shares);
  }

  private void choose() {
    List<Shares> choices = Candidates.on(bandwidths.estimate(), shares);
    if (!choices.get(0).equals(shares)) {
      adopt(choices.get(0), choices.size() > 1 ? choices.get(1) : null);
    }
  }

  private void adopt(Shares next, @Nullable Shares otherwise) {
    shares = next;
    fallback = otherwise;
    trial.begin(next, otherwise != null);
  }
}
