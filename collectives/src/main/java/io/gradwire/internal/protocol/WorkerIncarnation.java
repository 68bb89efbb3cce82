package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundMessage;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.membership.CoordinatorClient;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.mesh.LinkMesh;
import io.gradwire.internal.wire.ProtocolEnvironment;
import java.io.UncheckedIOException;
import java.util.Collection;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One incarnation of a worker: it asks to join, may catch up as a joiner, is a member, and then
 * leaves or is evicted. It routes the messages of the coordinator and the peers to the parts of the
 * protocol that handle them. {@link MemberStateMachine} creates a new one after each eviction.
 */
final class WorkerIncarnation implements CoordinatorClient.Listener, RemotePeer.Listener {
  private static final Logger LOG = LoggerFactory.getLogger(WorkerIncarnation.class);
  private static final int MAX_REASON_CHARS = 2000;

  final RoundSequencer sequencer;
  final LastRoundConfirmation commitBarrier;
  final FailureDetector failureDetector;
  final CoordinatorClient membership;
  final LinkMesh mesh;
  final PointToPoint pointToPoint;
  final GroupLeaderTracker leaderTracker;
  private final ProtocolContext context;
  private final ProtocolConfig config;
  private final ProtocolEnvironment environment;
  private final DonorProtocol donorProtocol;
  private final SnapshotSender snapshotSender;
  private final PeerSet peers;
  private MemberInfo self;
  private @Nullable MembershipView latestView;
  private @Nullable JoinerProtocol joinerProtocol;
  private boolean wasMember;
  private boolean leaving;
  private long linkLostSinceNs = -1;
  private @Nullable RoundResult result;

  /** Why this incarnation has ended, or null. */
  private @Nullable String endReason;

  /** Why it could not store a result or a model that it needs, or null. */
  private @Nullable String storageFailure;

  /** The first peer that aborted over a mismatch, which fails the whole group. */
  private @Nullable RemotePeer mismatchReporter;

  /** Whether that peer was a joiner. See {@link MemberStateMachine#stopGroup}. */
  private boolean stoppedByJoiner;

  @SuppressWarnings("NullAway") // The membership does not call back during construction.
  WorkerIncarnation(
      ProtocolContext context,
      CoordinatorClient.Factory membershipFactory,
      MemberInfo self,
      boolean mayFormGroup) {
    this.context = context;
    config = context.config();
    environment = context.environment();
    leaderTracker = context.leaderTracker();
    this.self = self;
    sequencer = new RoundSequencer(config.isElastic());
    commitBarrier = new LastRoundConfirmation(sequencer);
    pointToPoint = new PointToPoint(config.isElastic(), sequencer);
    failureDetector = new FailureDetector(config, environment, sequencer);
    mesh = new LinkMesh(self.incarnation(), environment, config.peerTimeoutNs());
    peers = new PeerSet(environment, mesh);
    membership = membershipFactory.join(self, mayFormGroup, this);
    snapshotSender = new SnapshotSender(context, sequencer, peers);
    donorProtocol = new DonorProtocol(context, sequencer, snapshotSender, membership::isReachable);
  }

  MemberInfo self() {
    return self;
  }

  @Nullable MembershipView latestView() {
    return latestView;
  }

  /** Null unless this incarnation has been a joiner. */
  @Nullable JoinerProtocol joinerProtocol() {
    return joinerProtocol;
  }

  Collection<RemotePeer> peers() {
    return peers.all();
  }

  boolean wasMember() {
    return wasMember;
  }

  /** Whether it may begin a round. */
  boolean isActiveMember() {
    return wasMember && sequencer.joinStatus() != RoundCountTrust.UNVERIFIED;
  }

  @Nullable String endReason() {
    return endReason;
  }

  @Override
  public void onView(MembershipView view, CoordinatorMessage.WaitingList waitingList) {
    if (endReason != null || (latestView != null && view.number() < latestView.number())) {
      return;
    }
    boolean isNew = latestView == null || view.number() > latestView.number();
    boolean member = view.contains(self.incarnation());
    latestView = view;
    List<MemberInfo> all =
        Stream.concat(view.members().stream(), waitingList.nonMembers().stream()).toList();
    self =
        all.stream()
            .filter(worker -> worker.incarnation() == self.incarnation())
            .findFirst()
            .orElseThrow();
    peers.relink(
        self,
        member ? all : view.members(),
        worker -> new RemotePeer(self, worker, mesh, environment, context.spool(), this),
        donorProtocol::removeJoiner);
    peers.applyWaitingList(view, waitingList);
    if (isNew) {
      changeView(view, member);
    }
  }

  private void changeView(MembershipView view, boolean member) {
    peers.all().forEach(peer -> peer.index = -1);
    if (member) {
      if (wasMember && view.oldestMember().incarnation() == self.incarnation()) {
        LOG.info(
            "{}The members are now ranks {}", config.groupConfig().errorPrefix(), view.ranks());
      }
      leaderTracker.onViewInstalled(view, !wasMember && joinerProtocol == null);
      wasMember = true;
      ActiveView activeView =
          new ActiveView(view, self.incarnation(), peers.byIncarnation(), environment);
      activeView.peers.forEach(donorProtocol::removeJoiner);
      pointToPoint.beforeViewInstall(activeView);
      sequencer.install(activeView);
      failureDetector.linkChanged();
    } else if (wasMember) {
      sequencer.freeze();
    } else if (joinerProtocol == null) {
      joinerProtocol =
          new JoinerProtocol(
              requireNonNull(peers.byIncarnation().get(view.oldestMember().incarnation())),
              context,
              sequencer);
    } else if (!view.contains(joinerProtocol.leadDonor.memberInfo.incarnation())) {
      onEvicted("the member that it was catching up from has gone");
    }
  }

  @Override
  public void onEvicted(String reason) {
    endReason = endReason == null ? reason : endReason;
  }

  @Override
  public void onRoundMessage(RemotePeer from, RoundMessage message) {
    sequencer.deliver(from, message);
  }

  @Override
  public void onPeerMessage(RemotePeer from, PeerMessage message) {
    if (message instanceof PeerMessage.ViewReport report) {
      from.viewReport = report;
    } else if (message instanceof PeerMessage.ConfirmRequest request) {
      from.confirmRequest = request;
      if (request.finishesJob()) {
        leaderTracker.markJobFinished(request.finishedRounds());
      }
    } else if (message instanceof PeerMessage.Confirmation confirmation) {
      from.confirmedSerial = confirmation.serial();
    } else if (message instanceof PeerMessage.LeaveNotice leaveNotice) {
      commitBarrier.onLeaveNotice(from, leaveNotice);
    } else if (message instanceof PeerMessage.HandoverAck handoverAck) {
      if (leaving) {
        from.handoverAcks.add(handoverAck.accepted());
      }
    } else if (message instanceof PeerMessage.Abort abort) {
      from.abort = abort;
      if (mismatchReporter == null && abort.mismatch()) {
        mismatchReporter = from;
        stoppedByJoiner = wasMember && from.index < 0 && abort.round() == 0;
      }
      onLinkChange();
    } else if (message instanceof PeerMessage.StepMismatch mismatch) {
      pointToPoint.onMessage(mismatch);
    } else if (message instanceof PeerMessage.SliceRequest request) {
      snapshotSender.onSliceRequest(request);
    } else if (message instanceof PeerMessage.SliceNotice notice) {
      snapshotSender.onSliceNotice(from, notice);
    } else if (from.index < 0) {
      donorProtocol.onMessage(from, message);
    }
  }

  @Override
  public void onBulkMessage(RemotePeer from, BulkMessage message) {
    BulkHeader header = message.header();
    if (header instanceof BulkHeader.ForwardedResult forwarded) {
      sequencer.onForwardedResult(forwarded, message);
    } else if (header instanceof BulkHeader.ResidualHandover handover) {
      boolean accepted =
          !leaving
              && context
                  .state()
                  .acceptResiduals(handover.reducer(), handover.leaverRounds(), message.payload());
      from.send(new PeerMessage.HandoverAck(accepted));
    } else if (joinerProtocol != null && !wasMember) {
      joinerProtocol.receive(from, header, message);
    }
  }

  @Override
  public void onStorageFailure(RemotePeer from, boolean isHandover, UncheckedIOException cause) {
    if (isHandover) {
      LOG.warn("Declining the residuals of {}, since {}", from.memberInfo, cause.getMessage());
      from.send(new PeerMessage.HandoverAck(false));
    } else if (from.index >= 0 || !wasMember) {
      storageFailure = "cannot catch up with " + from.memberInfo + ", since " + cause.getMessage();
    }
  }

  @Override
  public long bulkLimitBytes() {
    RoundInput roundInput = sequencer.roundInput();
    return Math.max(
        context.state().maxBytes(), roundInput == null ? 0 : roundInput.maxResultBytes());
  }

  @Override
  public void onLinkChange() {
    failureDetector.linkChanged();
  }

  @Override
  public void onTransferData(PeerTransferQueue transferQueue) {
    pointToPoint.markActive(transferQueue);
  }

  /** Runs the timers. */
  void tick() {
    membership.tick(() -> failureDetector.progress(leaderTracker));
    mesh.tick();
    // A coordinator that will not come back, or could not change the view, cannot confirm that a
    // peer is dead.
    boolean coordinatorDown = membership.isGone() || (membership.isDown() && !config.isElastic());
    for (RemotePeer peer : peers.all()) {
      peer.link.tick(peer.absent, coordinatorDown);
    }
    ActiveView activeView = sequencer.activeView();
    if (activeView != null) {
      failureDetector.tick(activeView);
    } else if (!wasMember) {
      // A lost link never recovers, so unless that member is removed, a joiner needs a new
      // incarnation.
      boolean linkLost = peers.all().stream().anyMatch(peer -> peer.lossReason() != null);
      linkLostSinceNs =
          !linkLost ? -1 : linkLostSinceNs < 0 ? environment.nowNs() : linkLostSinceNs;
      if (linkLost && environment.nowNs() - linkLostSinceNs >= config.peerTimeoutNs()) {
        onEvicted("it lost its link to a member");
      }
    }
  }

  /** Makes all progress that needs no more input. */
  void advance() {
    if (endReason != null) {
      return;
    }
    if (storageFailure != null) {
      throw new GroupLostException(storageFailure);
    }
    pointToPoint.advance(self);
    RoundInput roundInput = sequencer.roundInput();
    if (roundInput != null) {
      // A member that is alone never waits, so it would never reach the check in
      // requireProgressPossible.
      if (stoppedByJoiner) {
        throw new MismatchException(requireNonNull(requireNonNull(mismatchReporter).lossReason()));
      }
      if (joinerProtocol != null) {
        leaderTracker.requireUnfinishedJob(sequencer, context.state());
      }
      donorProtocol.sendSnapshots(roundInput, false);
    }
    snapshotSender.sendRequestedSlices();
    RoundResult finished = sequencer.advance(donorProtocol);
    if (finished != null) {
      result = finished;
      leaderTracker.onRoundFinished(finished);
      donorProtocol.onRoundFinished(requireNonNull(roundInput), finished);
      pointToPoint.onRoundFinished(self.rank(), finished);
      failureDetector.onRoundFinished();
      // After adopting a forwarded result, the recovery has one more step.
      sequencer.advance(donorProtocol);
    }
    ActiveView activeView = sequencer.activeView();
    if (activeView != null) {
      commitBarrier.answerRequests(activeView);
      failureDetector.report(activeView, membership);
    }
    for (RemotePeer peer : peers.all()) {
      peer.bulkStream.advance();
    }
    if (sequencer.hasDiverged()
        || (joinerProtocol != null && joinerProtocol.hasFailed() && !wasMember)) {
      onEvicted("the group went on before it had finished joining");
    }
  }

  /** Returns the running round's result once, or null if there is none yet. */
  @Nullable RoundResult takeResult() {
    RoundResult taken = result;
    result = null;
    return taken;
  }

  /** Throws if what a member is waiting for can no longer happen. */
  void requireProgressPossible(Supplier<String> errorPrefix) {
    boolean inRound = sequencer.roundInput() != null;
    if (inRound
        && mismatchReporter != null
        && requireNonNull(mismatchReporter.abort).round() <= sequencer.finishedRounds()) {
      throw new MismatchException(errorPrefix.get() + mismatchReporter.lossReason());
    }
    ActiveView activeView = sequencer.activeView();
    boolean joinerConnected =
        activeView != null
            && peers.all().size() > activeView.peers.size()
            && membership.isReachable()
            && peers.all().stream().anyMatch(peer -> peer.index < 0 && peer.link.isUp());
    String cause =
        activeView == null
            ? null
            : failureDetector.giveUpReason(activeView, membership, inRound, joinerConnected);
    if (cause != null) {
      throw new GroupLostException(errorPrefix.get() + cause);
    }
  }

  /** Describes what this worker is waiting for, for an error message. */
  String describeWait() {
    ActiveView activeView = sequencer.activeView();
    if (activeView != null) {
      return failureDetector.describeWait(activeView);
    }
    if (joinerProtocol == null || !membership.isReachable()) {
      return membership.status();
    }
    return peers.all().stream()
        .filter(peer -> !peer.link.isUp())
        .findFirst()
        .map(peer -> peer.memberInfo + " " + peer.link.downReason())
        .orElseGet(joinerProtocol::describeWait);
  }

  /** Notifies the members that our last round is final, and stops accepting residuals. */
  void sendLeaveNotice() {
    leaving = true;
    sendToMembers(new PeerMessage.LeaveNotice(sequencer.finishedRounds()));
  }

  private void sendToMembers(PeerMessage message) {
    ActiveView activeView = sequencer.activeView();
    if (activeView != null) {
      activeView.peers.forEach(peer -> peer.send(message));
    }
  }

  /**
   * Sends the members the reason why this one stops. A mismatch in a round fails them too, unless
   * this member has joined recently.
   */
  void abort(boolean mismatch, String reason) {
    sendToMembers(
        new PeerMessage.Abort(
            sequencer.finishedRounds(),
            mismatch && sequencer.roundInput() != null && !sequencer.isOnProbation(),
            reason.substring(0, Math.min(reason.length(), MAX_REASON_CHARS))));
  }

  /** Closes every connection, and frees all buffers. */
  void close() {
    onEvicted("it has closed");
    sequencer.freeze();
    peers.all().forEach(RemotePeer::discard);
    context.spool().cancelReserve();
    if (joinerProtocol != null) {
      joinerProtocol.discard();
    }
    mesh.close();
    membership.close();
  }
}
