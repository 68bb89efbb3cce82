package io.gradwire.internal.election;

import io.gradwire.internal.election.RaftWireMessage.Kind;
import io.gradwire.internal.election.RaftWireMessage.WireEntry;
import io.gradwire.internal.wire.MalformedMessageException;
import io.microraft.MembershipChangeMode;
import io.microraft.RaftEndpoint;
import io.microraft.model.RaftModelFactory;
import io.microraft.model.groupop.UpdateRaftGroupMembersOp;
import io.microraft.model.impl.DefaultRaftModelFactory;
import io.microraft.model.log.LogEntry;
import io.microraft.model.log.RaftGroupMembersView;
import io.microraft.model.log.SnapshotChunk;
import io.microraft.model.message.AppendEntriesFailureResponse;
import io.microraft.model.message.AppendEntriesRequest;
import io.microraft.model.message.AppendEntriesSuccessResponse;
import io.microraft.model.message.InstallSnapshotRequest;
import io.microraft.model.message.InstallSnapshotResponse;
import io.microraft.model.message.PreVoteRequest;
import io.microraft.model.message.PreVoteResponse;
import io.microraft.model.message.RaftMessage;
import io.microraft.model.message.TriggerLeaderElectionRequest;
import io.microraft.model.message.VoteRequest;
import io.microraft.model.message.VoteResponse;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;

/**
 * Converts MicroRaft's messages to {@link RaftWireMessage}s and back. It leaves out the sequence
 * numbers of queries, since no node makes one.
 */
final class RaftMessageConverter {
  private static final RaftModelFactory MODELS = new DefaultRaftModelFactory();
  private static final byte[] NO_BYTES = {};

  /** An append with more than this is cut short, which Raft takes for a smaller batch. */
  private static final int MAX_APPEND_BYTES = 64 * 1024;

  private RaftMessageConverter() {}

  static RaftWireMessage toWire(RaftMessage message) {
    int term = message.getTerm();
    if (message instanceof AppendEntriesRequest m) {
      return new RaftWireMessage(
          Kind.APPEND,
          term,
          m.getPreviousLogTerm(),
          m.getPreviousLogIndex(),
          m.getCommitIndex(),
          false,
          m.getFlowControlSequenceNumber(),
          toWire(m.getLogEntries()));
    } else if (message instanceof AppendEntriesSuccessResponse m) {
      return response(
          Kind.APPEND_SUCCESS, term, m.getLastLogIndex(), 0, m.getFlowControlSequenceNumber());
    } else if (message instanceof AppendEntriesFailureResponse m) {
      return response(
          Kind.APPEND_FAILURE, term, m.getExpectedNextIndex(), 0, m.getFlowControlSequenceNumber());
    } else if (message instanceof InstallSnapshotRequest m) {
      return toWire(m);
    } else if (message instanceof InstallSnapshotResponse m) {
      return response(
          Kind.SNAPSHOT_CHUNK_REQUEST,
          term,
          m.getSnapshotIndex(),
          m.getRequestedSnapshotChunkIndex(),
          m.getFlowControlSequenceNumber());
    } else if (message instanceof PreVoteRequest m) {
      return vote(Kind.PRE_VOTE_REQUEST, term, m.getLastLogTerm(), m.getLastLogIndex(), false);
    } else if (message instanceof PreVoteResponse m) {
      return vote(Kind.PRE_VOTE_RESPONSE, term, 0, 0, m.isGranted());
    } else if (message instanceof VoteRequest m) {
      return vote(Kind.VOTE_REQUEST, term, m.getLastLogTerm(), m.getLastLogIndex(), m.isSticky());
    } else if (message instanceof VoteResponse m) {
      return vote(Kind.VOTE_RESPONSE, term, 0, 0, m.isGranted());
    }
    TriggerLeaderElectionRequest m = (TriggerLeaderElectionRequest) message;
    return vote(Kind.TRIGGER_ELECTION, term, m.getLastLogTerm(), m.getLastLogIndex(), false);
  }

  private static RaftWireMessage vote(Kind kind, int term, int logTerm, long index, boolean flag) {
    return new RaftWireMessage(kind, term, logTerm, index, 0, flag, 0, List.of());
  }

  private static RaftWireMessage response(Kind kind, int term, long index, int chunk, long flow) {
    return new RaftWireMessage(kind, term, 0, index, chunk, false, flow, List.of());
  }

  /** The first entry has the snapshot's voters, and a second has a chunk under its index. */
  private static RaftWireMessage toWire(InstallSnapshotRequest m) {
    RaftGroupMembersView view = m.getGroupMembersView();
    List<WireEntry> entries = new ArrayList<>();
    entries.add(
        new WireEntry(
            view.getLogIndex(),
            0,
            NO_BYTES,
            voters(view.getMembers()),
            voters(view.getVotingMembers()),
            List.of()));
    SnapshotChunk chunk = m.getSnapshotChunk();
    if (chunk != null) {
      entries.add(operation(chunk.getSnapshotChunkIndex(), 0, (byte[]) chunk.getOperation()));
    }
    return new RaftWireMessage(
        Kind.SNAPSHOT,
        m.getTerm(),
        m.getSnapshotTerm(),
        m.getSnapshotIndex(),
        m.getTotalSnapshotChunkCount(),
        m.isSenderLeader(),
        m.getFlowControlSequenceNumber(),
        entries);
  }

  private static List<WireEntry> toWire(List<LogEntry> entries) {
    List<WireEntry> wire = new ArrayList<>();
    int bytes = 0;
    for (LogEntry entry : entries) {
      WireEntry next =
          entry.getOperation() instanceof UpdateRaftGroupMembersOp change
              ? new WireEntry(
                  entry.getIndex(),
                  entry.getTerm(),
                  NO_BYTES,
                  voters(change.getMembers()),
                  voters(change.getVotingMembers()),
                  List.of((Voter) change.getEndpoint()))
              : operation(entry.getIndex(), entry.getTerm(), (byte[]) entry.getOperation());
      bytes += next.operation().length;
      if (bytes > MAX_APPEND_BYTES && !wire.isEmpty()) {
        break;
      }
      wire.add(next);
    }
    return wire;
  }

  private static WireEntry operation(long index, int term, byte[] operation) {
    return new WireEntry(index, term, operation, List.of(), List.of(), List.of());
  }

  static List<Voter> voters(Collection<RaftEndpoint> endpoints) {
    return endpoints.stream().map(Voter.class::cast).toList();
  }

  /**
   * The reverse of {@link #toWire(RaftMessage)}.
   *
   * @throws MalformedMessageException if an entry or an operation is malformed
   */
  static RaftMessage fromWire(Object group, Voter from, RaftWireMessage m) {
    return switch (m.kind()) {
      case APPEND ->
          MODELS
              .createAppendEntriesRequestBuilder()
              .setGroupId(group)
              .setSender(from)
              .setTerm(m.term())
              .setPreviousLogTerm(m.logTerm())
              .setPreviousLogIndex(m.logIndex())
              .setCommitIndex(m.number())
              .setLogEntries(m.entries().stream().map(RaftMessageConverter::logEntry).toList())
              .setFlowControlSequenceNumber(m.flowControl())
              .build();
      case APPEND_SUCCESS ->
          MODELS
              .createAppendEntriesSuccessResponseBuilder()
              .setGroupId(group)
              .setSender(from)
              .setTerm(m.term())
              .setLastLogIndex(m.logIndex())
              .setFlowControlSequenceNumber(m.flowControl())
              .build();
      case APPEND_FAILURE ->
          MODELS
              .createAppendEntriesFailureResponseBuilder()
              .setGroupId(group)
              .setSender(from)
              .setTerm(m.term())
              .setExpectedNextIndex(m.logIndex())
              .setFlowControlSequenceNumber(m.flowControl())
              .build();
      case SNAPSHOT -> snapshot(group, from, m);
      case SNAPSHOT_CHUNK_REQUEST ->
          MODELS
              .createInstallSnapshotResponseBuilder()
              .setGroupId(group)
              .setSender(from)
              .setTerm(m.term())
              .setSnapshotIndex(m.logIndex())
              .setRequestedSnapshotChunkIndex((int) m.number())
              .setFlowControlSequenceNumber(m.flowControl())
              .build();
      default -> electionMessage(group, from, m);
    };
  }

  private static RaftMessage electionMessage(Object group, Voter from, RaftWireMessage m) {
    return switch (m.kind()) {
      case PRE_VOTE_REQUEST ->
          MODELS
              .createPreVoteRequestBuilder()
              .setGroupId(group)
              .setSender(from)
              .setTerm(m.term())
              .setLastLogTerm(m.logTerm())
              .setLastLogIndex(m.logIndex())
              .build();
      case PRE_VOTE_RESPONSE ->
          MODELS
              .createPreVoteResponseBuilder()
              .setGroupId(group)
              .setSender(from)
              .setTerm(m.term())
              .setGranted(m.flag())
              .build();
      case VOTE_REQUEST ->
          MODELS
              .createVoteRequestBuilder()
              .setGroupId(group)
              .setSender(from)
              .setTerm(m.term())
              .setLastLogTerm(m.logTerm())
              .setLastLogIndex(m.logIndex())
              .setSticky(m.flag())
              .build();
      case VOTE_RESPONSE ->
          MODELS
              .createVoteResponseBuilder()
              .setGroupId(group)
              .setSender(from)
              .setTerm(m.term())
              .setGranted(m.flag())
              .build();
      case TRIGGER_ELECTION ->
          MODELS
              .createTriggerLeaderElectionRequestBuilder()
              .setGroupId(group)
              .setSender(from)
              .setTerm(m.term())
              .setLastLogTerm(m.logTerm())
              .setLastLogIndex(m.logIndex())
              .build();
      default -> throw new IllegalArgumentException(m.kind() + " is no part of an election");
    };
  }

  private static LogEntry logEntry(WireEntry entry) {
    Object operation =
        entry.members().isEmpty() ? ViewJournal.validated(entry.operation()) : change(entry);
    return MODELS
        .createLogEntryBuilder()
        .setIndex(entry.index())
        .setTerm(entry.term())
        .setOperation(operation)
        .build();
  }

  private static UpdateRaftGroupMembersOp change(WireEntry entry) {
    require(entry.changed().size() == 1);
    Voter changed = entry.changed().get(0);
    MembershipChangeMode mode =
        entry.voting().contains(changed)
            ? MembershipChangeMode.ADD_OR_PROMOTE_TO_FOLLOWER
            : entry.members().contains(changed)
                ? MembershipChangeMode.ADD_LEARNER
                : MembershipChangeMode.REMOVE_MEMBER;
    return MODELS
        .createUpdateRaftGroupMembersOpBuilder()
        .setMembers(List.copyOf(entry.members()))
        .setVotingMembers(List.copyOf(entry.voting()))
        .setEndpoint(changed)
        .setMode(mode)
        .build();
  }

  private static RaftMessage snapshot(Object group, Voter from, RaftWireMessage m) {
    require(!m.entries().isEmpty() && m.number() >= 1 && m.number() <= ViewJournal.MAX_CHUNKS);
    WireEntry voters = m.entries().get(0);
    RaftGroupMembersView view =
        MODELS
            .createRaftGroupMembersViewBuilder()
            .setLogIndex(voters.index())
            .setMembers(List.copyOf(voters.members()))
            .setVotingMembers(List.copyOf(voters.voting()))
            .build();
    SnapshotChunk chunk = null;
    if (m.entries().size() > 1) {
      WireEntry entry = m.entries().get(1);
      chunk =
          MODELS
              .createSnapshotChunkBuilder()
              .setIndex(m.logIndex())
              .setTerm(m.logTerm())
              .setOperation(ViewJournal.validated(entry.operation()))
              .setSnapshotChunkIndex((int) entry.index())
              .setSnapshotChunkCount((int) m.number())
              .setGroupMembersView(view)
              .build();
    }
    // Only the leader sends snapshots.
    return MODELS
        .createInstallSnapshotRequestBuilder()
        .setGroupId(group)
        .setSender(from)
        .setTerm(m.term())
        .setSenderLeader(m.flag())
        .setSnapshotTerm(m.logTerm())
        .setSnapshotIndex(m.logIndex())
        .setTotalSnapshotChunkCount((int) m.number())
        .setSnapshotChunk(chunk)
        .setSnapshottedMembers(List.of(from))
        .setGroupMembersView(view)
        .setFlowControlSequenceNumber(m.flowControl())
        .build();
  }

  private static void require(boolean wellFormed) {
    if (!wellFormed) {
      throw new MalformedMessageException("sent a malformed journal entry");
    }
  }
}
