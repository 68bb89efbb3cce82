package io.gradwire.internal.election;

import io.gradwire.internal.wire.RecordCodec;
import java.util.List;

/**
 * One of MicroRaft's messages as a record that {@link RecordCodec} can write. {@link
 * RaftMessageConverter} says what the fields hold in each kind.
 *
 * @param logTerm with {@code logIndex}, the position in the log that the message is about
 * @param number the commit index, or a chunk's index or count
 * @param flag whether a vote is granted or sticky, or the sender of a snapshot leads
 * @param flowControl MicroRaft's sequence number for flow control
 * @param entries log entries, or a snapshot's voters and chunk
 */
public record RaftWireMessage(
    Kind kind,
    int term,
    int logTerm,
    long logIndex,
    long number,
    boolean flag,
    long flowControl,
    List<WireEntry> entries) {
  /** The ordinal is the wire code. */
  public enum Kind {
    PRE_VOTE_REQUEST,
    PRE_VOTE_RESPONSE,
    VOTE_REQUEST,
    VOTE_RESPONSE,
    TRIGGER_ELECTION,
    APPEND,
    APPEND_SUCCESS,
    APPEND_FAILURE,
    SNAPSHOT,
    SNAPSHOT_CHUNK_REQUEST
  }

  /**
   * An operation of the {@link ViewJournal}, or a change of the voters if there are members.
   *
   * @param members the voters and the learners, which do not vote yet
   * @param changed the one that is added, promoted or removed
   */
  @SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
  public record WireEntry(
      long index,
      int term,
      byte[] operation,
      List<Voter> members,
      List<Voter> voting,
      List<Voter> changed) {}
}
