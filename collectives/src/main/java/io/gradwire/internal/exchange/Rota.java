package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.MalformedException;
import java.util.List;

/**
 * Keeps the turns of a survey apart. A member that has a turn's results says so to all, in an empty
 * chunk, and the next turn begins when all have. Otherwise an owner whose results still fill its
 * link would make the next owner look slow. A round without turns is over with them from the start.
 */
final class Rota {
  static final int PHASE = 2;

  private final int self;
  private final List<Integer> owners;

  /** How many turns each member has finished, and how many each has been told of. */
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

  /** Whose turn it is. */
  int owner() {
    return owners.get(turn);
  }

  /** Takes over a peer's word that it has finished a turn, unless it throws. */
  void receive(int peer, Chunk chunk) {
    if (!awaits(peer) || chunk.offset() != finished[peer] || chunk.size() > 0) {
      throw new MalformedException("ended a turn that is not the next of this round");
    }
    finished[peer]++;
    chunk.close();
  }

  /** Does what can be done, given whether this member has the present turn's results. */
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
