package io.gradwire.internal.election;

import io.gradwire.internal.membership.NodeContact;
import io.microraft.RaftEndpoint;

/**
 * A node's place in a journal's Raft group. Voters keep their state in memory only, so a place is
 * never taken twice: a process that restarts is another node, and a node that is added again gets a
 * higher serial.
 *
 * @param serial the term in which it was added, in the upper half, and a count in the lower
 */
public record Voter(NodeContact contact, long serial) implements RaftEndpoint {
  static Voter addedIn(int term, int count, NodeContact contact) {
    return new Voter(contact, (long) term << Integer.SIZE | count);
  }

  int addedInTerm() {
    return (int) (serial >>> Integer.SIZE);
  }

  long node() {
    return contact.node();
  }

  @Override
  public Object getId() {
    return contact.address();
  }
}
