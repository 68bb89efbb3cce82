package io.gradwire.internal.protocol;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.NotJoinedException;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.membership.CoordinatorClient;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.transport.internal.Connection;
import java.util.List;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A worker's side of the group protocol, across all its incarnations. After an eviction it drops
 * its state and joins again as a new incarnation, at its next join point. One thread at a time may
 * use it.
 */
public final class MemberStateMachine {
  /** The longest allowed interval between calls of {@link #advance}. */
  public static final long TICK_NS = 50_000_000;

  /** The cause and the remedy in a {@link NotJoinedException}. */
  public static final String NOT_JOINED =
      "this worker is new to the running group, or was evicted, and joins only at a replica's step,"
          + " a reducer's round or joinPoint(); catch NotJoinedException and go on to the next of"
          + " those, or call joinPoint() on every rank at the start of each step";

  private static final Logger LOG = LoggerFactory.getLogger(MemberStateMachine.class);

  private final ProtocolContext context;
  private final ProtocolConfig config;
  private final ProtocolEnvironment environment;
  private final CoordinatorClient.Factory membershipFactory;
  private final HostPort address;
  private WorkerIncarnation incarnation;
  private long tickAtNs;
  private long bytesSent;

  /** Whether this worker has been part of a group, and so must not form a new one. */
  private boolean joined;

  private boolean hasStaleState;

  /** Whether this worker has been evicted, and has finished no round since. */
  private boolean evicted;

  private volatile boolean failsIfEvicted;
  private boolean leaving;
  private boolean closed;

  /** Fails a transfer that starts after this worker has left or closed. */
  private Consumer<PeerTransfer> failLateTransfer = MemberStateMachine::failAsLeft;

  /** Asks to join the group. {@code address} is where the peers dial this worker. */
  public MemberStateMachine(
      ProtocolConfig config,
      ProtocolEnvironment environment,
      TransferableState transferableState,
      CoordinatorClient.Factory membershipFactory,
      int rank,
      HostPort address) {
    this.config = config;
    this.environment = environment;
    this.membershipFactory = membershipFactory;
    this.address = address;
    context = new ProtocolContext(config, environment, transferableState);
    incarnation = newIncarnation(rank);
  }

  private WorkerIncarnation newIncarnation(int rank) {
    MemberInfo self = new MemberInfo(rank, environment.newIncarnation(), address, config.site());
    return new WorkerIncarnation(context, membershipFactory, self, !joined);
  }

  /** Handles an incoming connection from a peer. */
  public Connection.Listener accepted(Connection connection, byte[] hello) {
    return incarnation.mesh.accepted(connection, hello);
  }

  /**
   * Acts on the received events and on the timers.
   *
   * @throws GradwireException if the group is lost
   */
  public void advance() {
    if (closed) {
      return;
    }
    long nowNs = environment.nowNs();
    if (nowNs >= tickAtNs) {
      tickAtNs = nowNs + TICK_NS / 2;
      incarnation.tick();
    }
    incarnation.advance();
    String endReason = incarnation.endReason();
    if (endReason != null && !leaving) {
      rejoin(endReason);
    }
  }

  /** Makes an eviction fail the group for this worker. Any thread may call it. */
  public void failIfEvicted() {
    failsIfEvicted = true;
  }

  private void rejoin(String reason) {
    if (incarnation.wasMember() && !config.isElastic()) {
      throw new GroupLostException(incarnation.self() + " is out of the group: " + reason);
    }
    if (incarnation.isActiveMember() && failsIfEvicted) {
      throw new GroupLostException(
          incarnation.self()
              + " was evicted, since "
              + reason
              + "; start this worker again, and raise GRADWIRE_PEER_TIMEOUT if it was only slow");
    }
    if (incarnation.isActiveMember()) {
      LOG.warn(
          "{}{} was evicted, since {}; it drops its state and joins again",
          config.groupConfig().errorPrefix(),
          incarnation.self(),
          reason);
      hasStaleState = true;
      evicted = true;
    }
    incarnation.pointToPoint.fail(transfer -> transfer.fail(NotJoinedException::new, NOT_JOINED));
    incarnation.close();
    context.leaderTracker().onEvicted();
    incarnation = newIncarnation(rank());
  }

  /** Whether the running task has more to do without waiting for anything. */
  public boolean isBusy() {
    JoinerProtocol joinerProtocol = incarnation.joinerProtocol();
    return joinerProtocol != null && joinerProtocol.isBusy() && !incarnation.wasMember();
  }

  public int rank() {
    return incarnation.self().rank();
  }

  public GroupLeaderTracker leaderTracker() {
    return context.leaderTracker();
  }

  public ExpectedJoiners expectedJoiners() {
    return context.expectedJoiners();
  }

  /** Whether this worker is a member that may begin a round, and is not still joining. */
  public boolean isActiveMember() {
    return incarnation.isActiveMember() && incarnation.endReason() == null;
  }

  /** Returns the ranks for which the running call is waiting. */
  public List<Integer> awaitedRanks() {
    return incarnation.sequencer.awaitedRanks();
  }

  /** Returns the newest view that this worker has received. */
  public @Nullable MembershipView latestView() {
    return incarnation.latestView();
  }

  /** Returns the bytes that the latest call sent. Only polling a task changes it. */
  public long bytesSent() {
    return bytesSent;
  }

  /** Describes what the running task is waiting for, for an error message. */
  public String describeWait() {
    return incarnation.describeWait();
  }

  /**
   * Waits until this worker is a member of a new group, or a joiner connected to a running one. The
   * result is the view.
   */
  public ProtocolTask<MembershipView> join() {
    JoinDeadline deadline = new JoinDeadline(context);
    Supplier<String> errorPrefix = () -> "the group did not form: ";
    return ProtocolTask.of(
        errorPrefix,
        () -> {
          JoinerProtocol joinerProtocol = incarnation.joinerProtocol();
          joined =
              incarnation.sequencer.isRecovered()
                  || (joinerProtocol != null && joinerProtocol.leadDonor.link.isUp());
          if (!joined) {
            incarnation.requireProgressPossible(errorPrefix);
            deadline.checkWhileForming(incarnation);
          }
          return joined ? incarnation.latestView() : null;
        });
  }

  /** Brings a joiner's models up to date, without joining the view. */
  public ProtocolTask<Boolean> catchUp() {
    JoinDeadline deadline = new JoinDeadline(context);
    Supplier<String> errorPrefix = () -> "cannot join: ";
    return ProtocolTask.of(
        errorPrefix,
        () ->
            (incarnation.isActiveMember() || advanceJoin(null, deadline, errorPrefix))
                ? true
                : null);
  }

  /**
   * Has a joiner fail the running group with a mismatch. It sends an abort to its lead donor, whose
   * failure reaches the other members, and waits until that donor has gone. If the joiner left at
   * once, the donor might learn that from the coordinator first, and drop the abort.
   */
  public ProtocolTask<Boolean> stopGroup(String reason) {
    JoinerProtocol joiner = incarnation.joinerProtocol();
    if (joiner != null) {
      joiner.leadDonor.send(new PeerMessage.Abort(0, true, reason));
    }
    return ProtocolTask.of(
        () -> "cannot stop the group: ",
        () -> (joiner == null || joiner.leadDonor.lossReason() != null) ? true : null);
  }

  /**
   * Takes one step towards joining at the given call. Returns whether the models have caught up.
   */
  private boolean advanceJoin(
      @Nullable CallSignature joinPoint, JoinDeadline deadline, Supplier<String> errorPrefix) {
    if (hasStaleState) {
      hasStaleState = false;
      context.state().dropResiduals();
    }
    JoinerProtocol joinerProtocol = incarnation.joinerProtocol();
    boolean caughtUp = false;
    if (joinerProtocol != null && !joinerProtocol.hasTicket()) {
      caughtUp = joinerProtocol.catchUp(incarnation.self(), incarnation.peers());
      if (joinerProtocol.hasTicket()) {
        incarnation.membership.requestAdmission();
      } else if (caughtUp
          && joinPoint != null
          && incarnation.peers().stream().allMatch(peer -> peer.link.isUp())) {
        // Joining without a link to some member would only get one of the two evicted.
        joinerProtocol.requestJoin(joinPoint, evicted);
      }
    }
    incarnation.requireProgressPossible(errorPrefix);
    deadline.checkWhileJoining(incarnation, errorPrefix);
    return caughtUp;
  }

  /**
   * Makes a collective call that is a join point. A worker that is not a member, or is evicted
   * during the call, joins in a round in which the group makes the same call.
   */
  public ProtocolTask<RoundResult> runAtJoinPoint(PendingCall pendingCall) {
    return new CollectiveCallTask(pendingCall, true);
  }

  /**
   * Makes any other collective call. The result is empty if this worker is not a member, or is
   * evicted during the call.
   */
  @SuppressWarnings({
    "NullableOptional",
    "OptionalNotPresent"
  }) // A task returns null for "not yet".
  public ProtocolTask<Optional<RoundResult>> runIfMember(PendingCall pendingCall) {
    ProtocolTask<RoundResult> call = new CollectiveCallTask(pendingCall, false);
    return ProtocolTask.of(
        call::errorPrefix,
        () -> {
          if (!incarnation.isActiveMember()) {
            return Optional.empty();
          }
          RoundResult result = call.poll();
          return result == null ? null : Optional.of(result);
        });
  }

  private final class CollectiveCallTask implements ProtocolTask<RoundResult> {
    private final PendingCall pendingCall;
    private final boolean isJoinPoint;
    private final JoinDeadline deadline = new JoinDeadline(context);
    private @Nullable WorkerIncarnation startedIn;
    private boolean stale;

    CollectiveCallTask(PendingCall pendingCall, boolean isJoinPoint) {
      this.pendingCall = pendingCall;
      this.isJoinPoint = isJoinPoint;
    }

    @Override
    public @Nullable RoundResult poll() {
      if (!incarnation.isActiveMember()) {
        stale |= startedIn != null || hasStaleState || !context.state().models().isEmpty();
        advanceJoin(pendingCall.baseSignature(), deadline, this::errorPrefix);
        return null;
      }
      if (startedIn != incarnation) {
        startedIn = incarnation;
        deadline.restart();
        incarnation.sequencer.begin(pendingCall.prepare(stale));
        incarnation.pointToPoint.onRoundBegun(isJoinPoint);
        context.expectedJoiners().onRoundBegun(isJoinPoint);
        incarnation.advance();
      }
      RoundResult result = incarnation.takeResult();
      bytesSent = incarnation.sequencer.bytesSent();
      if (result == null) {
        incarnation.requireProgressPossible(this::errorPrefix);
      } else {
        evicted = false;
        context.state().onRoundFinished(result);
      }
      return result;
    }

    @Override
    public String errorPrefix() {
      return pendingCall.baseSignature().title()
          + (incarnation.isActiveMember()
              ? " round " + incarnation.sequencer.finishedRounds() + ": "
              : ": cannot join: ");
    }
  }

  /** Starts a send or a receive, which {@link #advance} runs concurrently with any task. */
  public void start(PeerTransfer transfer) {
    if (closed || leaving) {
      failLateTransfer.accept(transfer);
    } else {
      incarnation.pointToPoint.start(rank(), transfer);
    }
  }

  private static void failAsLeft(PeerTransfer transfer) {
    transfer.fail(GroupLostException::new, "this worker left the group during the call");
  }

  /**
   * Waits until every member has confirmed, after this call began, that it has finished our last
   * round. The result is false if this worker is not a member, and so must not write a checkpoint.
   */
  public ProtocolTask<Boolean> confirmLastRound() {
    WorkerIncarnation startedIn = incarnation;
    startedIn.commitBarrier.reset(false);
    Supplier<String> errorPrefix = () -> "cannot save, since the last round is not final: ";
    return ProtocolTask.of(
        errorPrefix,
        () -> {
          if (incarnation != startedIn || !incarnation.isActiveMember()) {
            return false;
          }
          if (!config.isElastic() || incarnation.commitBarrier.isConfirmed(peer -> false)) {
            return true;
          }
          incarnation.requireProgressPossible(errorPrefix);
          return null;
        });
  }

  /**
   * Gives up this worker's rank, once its last round is final. Call {@link #close} afterwards.
   *
   * @param handsOver whether to hand the residuals over to a successor
   */
  public ProtocolTask<LeaveProtocol.Outcome> leave(boolean handsOver) {
    leaving = true;
    incarnation.pointToPoint.fail(MemberStateMachine::failAsLeft);
    return new LeaveProtocol(incarnation, context, handsOver, evicted);
  }

  /** Sends the members the reason why this worker stops, and closes. */
  public void abort(boolean mismatch, String reason) {
    try {
      if (!closed) {
        failLateTransfer =
            transfer ->
                transfer.completion.completeExceptionally(
                    mismatch ? new MismatchException(reason) : new GroupLostException(reason));
        incarnation.pointToPoint.fail(failLateTransfer);
        incarnation.abort(mismatch, reason);
      }
    } finally {
      close();
    }
  }

  /** Closes every connection, and frees every buffered message. */
  public void close() {
    if (!closed) {
      closed = true;
      incarnation.pointToPoint.fail(MemberStateMachine::failAsLeft);
      incarnation.close();
    }
  }
}
