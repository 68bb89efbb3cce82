package io.gradwire.internal.election;

import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.ElectionResult;
import io.gradwire.internal.membership.NodeContact;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.RecordCodec;
import java.util.List;

/**
 * The messages between two nodes. A connection carries them only from the node that dialled it.
 * {@link RecordCodec} describes their bytes.
 */
public sealed interface NodeMessage {
  /** The first type byte, which is above those of {@link CoordinatorMessage}. */
  int FIRST_TYPE = 96;

  RecordCodec<NodeMessage> CODEC =
      new RecordCodec<>(
          FIRST_TYPE, List.of(NodeHello.class, Presence.class, Consensus.class, Removed.class));

  /**
   * The hello of a connection between nodes.
   *
   * @param to the node that must answer, or {@link NodeContact#NO_NODE} for any
   * @param dialled the address that the sender has dialled
   */
  record NodeHello(long from, long to, HostPort dialled) implements NodeMessage {}

  /**
   * The sender's state, which it sends first, and again whenever that changes.
   *
   * @param address where a separate coordinator is listed, once it knows that
   * @param listed the addresses of all separate coordinators, as the sender was given them
   * @param holdsJournal whether it has a place in a journal
   * @param leads whether it is the leader there, and most voters answer it
   * @param running whether that journal has a running group
   * @param retiring whether it wants to be removed from the voters, so that it can exit
   */
  record Presence(
      HostPort address,
      List<HostPort> listed,
      boolean holdsJournal,
      boolean leads,
      boolean running,
      boolean retiring,
      ElectionResult latest)
      implements NodeMessage {}

  /** A message of Raft. One to a place that the receiver does not have yet invites it there. */
  record Consensus(long journal, Voter from, Voter to, RaftWireMessage message)
      implements NodeMessage {}

  /** The receiver's place is no longer needed. */
  record Removed(long journal, Voter voter) implements NodeMessage {}

  static boolean isHello(byte[] hello) {
    return hello.length > 0 && hello[0] == FIRST_TYPE;
  }

  default byte[] encode() {
    return CODEC.encode(this);
  }
}
