package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.MalformedMessageException;
import java.util.List;

/**
 * A barrier between the turns of a probe round in {@link DenseExchange}. A member that has a turn's
 * results sends an empty DATA message to all others, and the next turn begins when every member has
 * done so. Otherwise one owner's results, still in flight, would make the next owner look slow. In
 * a round without turns the barrier is over from the start.
 */
final class BandwidthProbeBarrier {
  static final int PHASE = 2;

  private final int self;
  private final List<Integer> owners;

  /**
   * By member: how many turns it has finished, and how many of our finished turns we have reported
   * to it.
   */
  private final int[] turnsFinished;

  private final int[] turnsReportedTo;
  private int turn;

  BandwidthProbeBarrier(int self, int members, List<Integer> owners) {
    this.self = self;
    this.owners = owners;
    turnsFinished = new int[members];
    turnsReportedTo = new int[members];
  }

  boolean isOver() {
    return turn == owners.size();
  }

  /** Returns the owner that is being probed. */
  int currentOwner() {
    return owners.get(turn);
  }

  /** Handles a peer's report that it has finished a turn. Closes the message, unless it throws. */
  void receive(int peer, DataMessage message) {
    if (!awaitsReportFrom(peer) || message.offset() != turnsFinished[peer] || message.size() > 0) {
      throw new MalformedMessageException(
          "reported the end of a bandwidth probe turn out of order");
    }
    turnsFinished[peer]++;
    message.close();
  }

  /**
   * Sends pending reports, and moves to the next turn once all members have finished this one.
   * Returns whether it did anything.
   *
   * @param hasResults whether this member has the current turn's results
   */
  boolean step(RoundSender sender, boolean hasResults) {
    boolean progressed = false;
    if (hasResults) {
      turnsFinished[self] = turn + 1;
    }
    boolean allFinished = hasResults;
    for (int peer = 0; peer < turnsReportedTo.length; peer++) {
      if (peer != self && turnsReportedTo[peer] < turnsFinished[self] && sender.isWritable(peer)) {
        sender.sendData(peer, PHASE, turnsReportedTo[peer]++, 0, nothing -> {});
        progressed = true;
      }
      allFinished &= peer == self || (turnsReportedTo[peer] > turn && turnsFinished[peer] > turn);
    }
    turn += allFinished ? 1 : 0;
    return progressed || allFinished;
  }

  boolean awaitsReportFrom(int peer) {
    return turnsFinished[peer] < owners.size();
  }

  boolean owesReportTo(int peer) {
    return turnsReportedTo[peer] < owners.size();
  }
}
