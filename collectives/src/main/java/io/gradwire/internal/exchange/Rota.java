package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.MalformedException;
import java.util.List;

/** A barrier between the turns of a probe round in {@link DenseExchange}. A member that has a turn's results sends an empty DATA message to all others, and the next turn begins when every member has done so. Otherwise one owner's results, still in flight, would make the next owner look slow. In a round without turns the barrier is over from the start. */
final class Rota {
  static final int PHASE = 2;

  private final int self;
  private final List<Integer> owners;

  /** By member: how many turns it has finished, and how many of our finished turns we have reported to it. */
  private final int[] finished;

  private final int[] told;
  private int turn;

  Rota(int self, int members, List<Integer> owners) {
    this.self = self;
    this.owners = owners;
    finished = new int[members];
    told = new int[members];
  }

  boolean isOver() {
    return turn == owners.size();
  }

  /** Returns the owner that is being probed. */
  int owner() {
    return owners.get(turn);
  }

  /** Handles a peer's report that it has finished a turn. Closes the message, unless it throws. */
  void receive(int peer, Chunk chunk) {
    if (!awaits(peer) || chunk.offset() != finished[peer] || chunk.size() > 0) {
      throw new MalformedException("reported the end of a bandwidth probe turn out of order");
    }
    finished[peer]++;
    chunk.close();
  }

  /**
   * Sends pending reports, and moves to the next turn once all members have finished this one. Returns whether it did anything.
   * @param hasResults whether this member has the current turn's results
   */
  boolean step(Sender sender, boolean hasResults) {
    boolean any = false;
    if (hasResults) {
      finished[self] = turn + 1;
    }
    boolean all = hasResults;
    for (int peer = 0; peer < told.length; peer++) {
      if (peer != self && told[peer] < finished[self] && sender.isWritable(peer)) {
        sender.chunk(peer, PHASE, told[peer]++, 0, nothing -> {});
        any = true;
      }
      all &= peer == self || (told[peer] > turn && finished[peer] > turn);
    }
    turn += all ? 1 : 0;
    return any || all;
  }

  boolean awaits(int peer) {
    return finished[peer] < owners.size();
  }

  boolean owes(int peer) {
    return told[peer] < owners.size();
  }
}
