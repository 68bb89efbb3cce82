package io.gradwire.internal.election;

import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.NodeContact;
import io.microraft.MembershipChangeMode;
import io.microraft.RaftConfig;
import io.microraft.RaftEndpoint;
import io.microraft.RaftNode;
import io.microraft.RaftNodeStatus;
import io.microraft.model.message.RaftMessage;
import io.microraft.transport.Transport;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.Consumer;
import java.util.function.LongConsumer;
import org.jspecify.annotations.Nullable;

/** One voter's copy of the {@link ViewJournal}: a MicroRaft node on this node's links and clock. */
final class JournalReplica implements Transport {
  /** More operations wait in the caller's queue. */
  static final int MAX_PENDING_OPERATIONS = 32;

  /** A new voter finds its place in the log at one entry per round trip, so the log is short. */
  private static final int ENTRIES_PER_SNAPSHOT = 16;

  private static final String GROUP = "views";

  /** How much later each further voter stands for election than the one before it. */
  private static final long CANDIDATE_SPACING_NS = 250_000_000;

  /** What a member last confirmed to this leader, or when this leader first saw it. */
  private record Acknowledgement(long atNs, long logIndex) {}

  final long journalId;
  final Voter self;
  final ViewJournal journal;

  private final NodeContext context;
  private final RaftScheduler scheduler;
  private final RaftNode node;
  private final Map<Voter, Acknowledgement> acknowledgements = new HashMap<>();
  private int addedCount;
  private long leaderSeenNs;
  private boolean lacksMajority;

  /** The leader whose link has failed, while no other is known. */
  private @Nullable Voter lostLeader;

  private int lostTerm;
  private long standAtNs;

  /** {@code founder} is this voter if the journal is new, and otherwise the one that invites it. */
  @SuppressWarnings({"FutureReturnValueIgnored", "NullAway"}) // Nothing runs before advance().
  JournalReplica(NodeContext context, long journalId, Voter self, Voter founder) {
    this.context = context;
    this.journalId = journalId;
    this.self = self;
    journal = new ViewJournal(journalId, context.observer());
    ElectionTiming timing = context.timing();
    scheduler = new RaftScheduler(context.environment(), timing);
    leaderSeenNs = context.nowNs();
    RaftConfig config =
        RaftConfig.newBuilder()
            .setLeaderHeartbeatPeriodSecs(1)
            .setLeaderHeartbeatTimeoutSecs(timing.silenceNs() / timing.heartbeatNs())
            .setLeaderElectionTimeoutMillis(1000)
            .setCommitCountToTakeSnapshot(ENTRIES_PER_SNAPSHOT)
            .setMaxPendingLogEntryCount(2 * MAX_PENDING_OPERATIONS)
            .setTransferSnapshotsFromFollowersEnabled(false)
            .setRaftNodeReportPublishPeriodSecs(Integer.MAX_VALUE / 1000)
            .build();
    node =
        RaftNode.newBuilder()
            .setGroupId(GROUP)
            .setLocalEndpoint(self)
            .setInitialGroupMembers(List.of(founder))
            .setConfig(config)
            .setExecutor(scheduler)
            .setClock(scheduler)
            .setRandom(new Random(Double.doubleToLongBits(context.environment().randomFraction())))
            .setTransport(this)
            .setStateMachine(journal)
            .build();
    node.start();
  }

  @Override
  public void send(RaftEndpoint target, RaftMessage message) {
    Voter to = (Voter) target;
    context
        .links()
        .send(
            to.contact(),
            new NodeMessage.Consensus(journalId, self, to, RaftMessageConverter.toWire(message)));
  }

  @Override
  public boolean isReachable(RaftEndpoint endpoint) {
    return !context.links().isDown(((Voter) endpoint).contact());
  }

  void onMessage(Voter from, RaftWireMessage message) {
    RaftWireMessage.Kind kind = message.kind();
    if (members().contains(from) && message.term() == term() && isLeader()) {

      if (kind != RaftWireMessage.Kind.PRE_VOTE_REQUEST) {
        long index =
            kind == RaftWireMessage.Kind.APPEND_SUCCESS
                ? message.logIndex()
                : acknowledgedIndex(from);
        acknowledgements.put(from, new Acknowledgement(context.nowNs(), index));
      }
    } else if (kind == RaftWireMessage.Kind.APPEND && message.term() >= term()) {
      lostLeader = null;
    }
    node.handle(RaftMessageConverter.fromWire(GROUP, from, message));
    if (kind == RaftWireMessage.Kind.PRE_VOTE_RESPONSE && message.term() > term() + 1) {
      adoptTerm(from, message.term());
    }
    scheduler.runReadyTasks();
  }

  /**
   * A voter refuses a pre-vote for a term before its own, and MicroRaft ignores the term in that
   * refusal. If that voter's log is behind, nobody could then be elected. A request for a vote with
   * an empty log is always refused, and makes MicroRaft adopt its term.
   */
  private void adoptTerm(Voter from, int term) {
    RaftWireMessage request =
        new RaftWireMessage(RaftWireMessage.Kind.VOTE_REQUEST, term, 0, 0, 0, false, 0, List.of());
    node.handle(RaftMessageConverter.fromWire(GROUP, from, request));
  }

  /** Runs what the calls since the last time have queued. */
  void advance() {
    scheduler.runReadyTasks();
  }

  void tick() {
    scheduler.runTimers(0);
    acknowledgements.keySet().retainAll(isLeader() ? members() : List.of());
    if (isLeader()) {
      members()
          .forEach(
              member ->
                  acknowledgements.putIfAbsent(member, new Acknowledgement(context.nowNs(), 0)));
    }
    // MicroRaft's own check counts learners too.
    lacksMajority =
        isLeader() && 2 * voters().stream().filter(this::isSilent).count() >= voters().size();
    hastenElection();
    if (hasLeader()) {
      leaderSeenNs = context.nowNs();
    }
  }

  /**
   * A leader that can no longer be dialled has probably crashed, so the voters need not wait until
   * it has been silent for long. They stand one after another, which avoids split votes. A wrong
   * guess does no harm, since the other voters then refuse their votes.
   */
  private void hastenElection() {
    Voter leader = leader();
    long nowNs = context.nowNs();
    if (lostLeader != null && (term() != lostTerm || isReachable(lostLeader))) {
      lostLeader = null;
    }
    if (lostLeader == null && leader != null && !leader.equals(self) && !isReachable(leader)) {
      lostLeader = leader;
      lostTerm = term();
      scheduler.skipSilence();
      long earlier =
          voters().stream()
              .takeWhile(voter -> !voter.equals(self))
              .filter(this::isReachable)
              .count();
      standAtNs = nowNs + Coordinator.TICK_NS + earlier * CANDIDATE_SPACING_NS;
    }
    if (lostLeader != null
        && nowNs >= standAtNs
        && !hasBeenLeaderlessFor(context.timing().electionNs())) {
      standAtNs = nowNs + CANDIDATE_SPACING_NS * 3 / 2;
      scheduler.runTimers(2 * context.timing().heartbeatNs());
    }
  }

  int term() {
    return node.getTerm().getTerm();
  }

  @Nullable Voter leader() {
    return (Voter) node.getTerm().getLeaderEndpoint();
  }

  boolean isLeader() {
    return self.equals(leader());
  }

  /** Whether a leader is known, and has not evidently failed. */
  boolean hasLeader() {
    return leader() != null && lostLeader == null && !lacksMajority;
  }

  /** Whether this is the leader, and most voters answer it. */
  boolean leads() {
    return isLeader() && hasLeader();
  }

  boolean hasBeenLeaderlessFor(long timeNs) {
    return !hasLeader() && context.nowNs() - leaderSeenNs >= timeNs;
  }

  /** Whether this replica has been removed, or has failed. */
  boolean hasEnded() {
    return RaftNodeStatus.isTerminal(node.getStatus());
  }

  /** The voters, and the learners that are catching up to become voters. */
  List<Voter> members() {
    return RaftMessageConverter.voters(node.getEffectiveMembers().getMembers());
  }

  List<Voter> voters() {
    return RaftMessageConverter.voters(node.getEffectiveMembers().getVotingMembers());
  }

  /** The index of the latest change of the members. */
  long revision() {
    return node.getEffectiveMembers().getLogIndex();
  }

  boolean isChangingMembers() {
    return revision() != node.getCommittedMembers().getLogIndex();
  }

  /** Whether a member has not answered this leader for so long. */
  boolean isSilentFor(Voter member, long timeNs) {
    Acknowledgement last = acknowledgements.get(member);
    return last != null && !member.equals(self) && context.nowNs() - last.atNs > timeNs;
  }

  private boolean isSilent(Voter member) {
    return isSilentFor(member, context.timing().silenceNs() + context.timing().heartbeatNs());
  }

  /** Whether a member has told this leader that it has the latest change of the members. */
  boolean hasCaughtUp(Voter member) {
    return acknowledgedIndex(member) >= revision();
  }

  /** Whether a member has this leader's operation with that index. */
  boolean hasEntry(Voter member, long index) {
    return member.equals(self) || acknowledgedIndex(member) >= index;
  }

  /** Appends an operation that changes nothing, and passes its index on once it is committed. */
  @SuppressWarnings("FutureReturnValueIgnored") // A leader that has lost the lead needs no index.
  void probe(LongConsumer onCommitted) {
    node.replicate(ViewJournal.NO_CHANGE)
        .thenAccept(result -> onCommitted.accept(result.getCommitIndex()));
  }

  private long acknowledgedIndex(Voter member) {
    Acknowledgement last = acknowledgements.get(member);
    return last == null ? 0 : last.logIndex;
  }

  /** The callback learns whether the operation has been committed. If not, it may still be. */
  @SuppressWarnings("FutureReturnValueIgnored") // The callback gets the outcome.
  void append(byte[] operation, Consumer<Boolean> callback) {
    node.replicate(operation).whenComplete((result, failure) -> callback.accept(failure == null));
  }

  /** Adds a node as a learner. A fresh snapshot lets it catch up in a few round trips. */
  @SuppressWarnings("FutureReturnValueIgnored")
  void addLearner(NodeContact contact) {
    node.takeSnapshot();
    changeMembers(Voter.addedIn(term(), ++addedCount, contact), MembershipChangeMode.ADD_LEARNER);
  }

  /** The change may fail, which shows in {@link #members} and {@link #voters}. */
  @SuppressWarnings("FutureReturnValueIgnored")
  void changeMembers(Voter voter, MembershipChangeMode mode) {
    node.changeMembership(voter, mode, node.getCommittedMembers().getLogIndex());
    scheduler.runReadyTasks();
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The callback gets the outcome.
  void transferLeadership(Voter successor, Runnable onEnd) {
    node.transferLeadership(successor).whenComplete((result, failure) -> onEnd.run());
  }
}
