package io.gradwire.internal.exchange;

import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Decides how the large dense rounds of one view are divided. It knows only what every member
 * knows, the rounds' sizes and the readings in their openings, so all decide alike without a word.
 * A round is read out in the opening of the next, and so bears on the one after that.
 */
final class Allotment {
  static final int MAX_TURNS = 4;

  private static final Logger LOG = LoggerFactory.getLogger(Allotment.class);

  /** Shorter ranges are over before their rate shows, and cost round trips more than bytes. */
  private static final long MIN_RANGE_BYTES = 256 * 1024;

  /** How long a turn should last on the slowest link, if the tensor is large enough. */
  private static final double TURN_MICROS = 1e6;

  /** For each unit of time spent on a survey or lost to bad shares, so many pass without one. */
  private static final int PATIENCE = 50;

  /** The same while some member has not had a turn. */
  private static final int FIRST_PATIENCE = 5;

  private record Past(Division division, long bytes) {}

  private final int members;
  private final Shares equal;
  private final Bandwidths bandwidths;
  private final Trial trial = new Trial();
  private Shares shares;

  /** What to try before equal shares, if the present ones fail their trial. */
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

  /** With two members, each moves one tensor whatever their shares. */
  boolean covers(long bytes) {
    return members > 2 && bytes / members >= MIN_RANGE_BYTES;
  }

  Shares shares() {
    return shares;
  }

  Shares equalShares() {
    return equal;
  }

  /** Divides a round that {@link #covers} and that is to be measured. */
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
    // Under equal shares a link carries 2(N-1)/N tensors a round, and in a turn N-1 pieces.
    long bytes = Math.max(MIN_RANGE_BYTES, (long) (2 * TURN_MICROS / microsPerByte / members));
    return new Division(shares, turns, Math.min(length / members, bytes / width));
  }

  /** All have opened a round so divided, and those that measure have said this of the last. */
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
      LOG.debug("Shares of {} have proved no faster than equal ones", shares);
      microsToSurvey = Math.max(0, microsToSurvey) + PATIENCE * trial.lostMicros();
      adopt(fallback == null ? equal : fallback, null);
    } else if (!shares.areEqual() && used.areEqual()) {
      // The round after a survey may show that a link which looked slow is not.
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
        "A survey of {} ms found links of {} Mbit/s, so the shares are {}",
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
