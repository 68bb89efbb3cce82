package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.snapshot.SnapshotStateAccessor;
import io.gradwire.internal.snapshot.SnapshotWriter;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.ErrorText;
import java.io.UncheckedIOException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The lead donor's side of joining. The lead donor is the oldest member. While the group trains, it
 * has a snapshot of each model sent to a joiner (see {@link SnapshotSender}), and then sends every
 * result. Once the joiner has caught up and the group reaches the join point that the joiner waits
 * at, the donor sends a ticket and delays that round until the joiner is in the view. No member can
 * finish a round that another has not opened, so the joiner joins in exactly that round.
 *
 * <p>The same delay keeps a group that is below its minimum size waiting, and a sub-group that has
 * {@link ExpectedJoiners}.
 */
final class DonorProtocol implements RoundSequencer.RoundGate {
  /**
   * The group waits for a joiner whose unsent bytes exceed this size plus that of its snapshots. A
   * link that carries results faster than they come never has more.
   */
  static final long BACKLOG_BYTES = 64 << 20;

  /**
   * The group also waits beyond this many unsent results, since each takes some heap however small
   * it is.
   */
  private static final int BACKLOG_RESULTS = 8192;

  private static final Logger LOG = LoggerFactory.getLogger(DonorProtocol.class);

  /**
   * A group below its minimum size goes on to a waiting joiner's join point, since a step may have
   * several. On the way it finishes at most this many rounds of reducers.
   */
  private static final int MAX_REDUCTIONS_BELOW_MINIMUM = 64;

  private static final int MAX_REQUESTED_MODELS = 1024;
  private static final long TICKET_GRACE_NS = 5_000_000_000L;

  private static final class PendingJoiner {
    final RemotePeer peer;
    final Map<String, PeerMessage.ModelRequest> requestedModels = new HashMap<>();
    final Set<String> followedModels = new HashSet<>();
    long limitBytes = BACKLOG_BYTES;
    int limitMessages = BACKLOG_RESULTS;
    PeerMessage.@Nullable JoinRequest joinRequest;
    long seenRound = -1;
    long backlogAtJoinPoint = Long.MAX_VALUE;
    int reductionsBelowMinimum;
    boolean hasTicket;
    long ticketDeadlineNs;
    boolean rejected;

    PendingJoiner(RemotePeer peer) {
      this.peer = peer;
    }

    /** Whether the group must finish this round before the joiner can join. */
    boolean needsLaterRound(RoundInput next) {
      return !requestedModels.isEmpty() || (joinRequest != null && !joinRequest.isFor(next));
    }

    boolean hasOneDonor(String model) {
      return requireNonNull(requestedModels.get(model)).extraDonors().isEmpty();
    }

    boolean isFarBehind() {
      return peer.bulkStream.unsentBytes() > limitBytes
          || peer.bulkStream.unsentMessages() > limitMessages;
    }
  }

  private final ProtocolContext context;
  private final TransferableState state;
  private final RoundSequencer sequencer;
  private final SnapshotSender snapshotSender;
  private final BooleanSupplier canAdmit;
  private final Map<RemotePeer, PendingJoiner> pendingJoiners = new LinkedHashMap<>();

  DonorProtocol(
      ProtocolContext context,
      RoundSequencer sequencer,
      SnapshotSender snapshotSender,
      BooleanSupplier canAdmit) {
    this.context = context;
    this.sequencer = sequencer;
    this.snapshotSender = snapshotSender;
    this.canAdmit = canAdmit;
    state = context.state();
  }

  void onMessage(RemotePeer from, PeerMessage message) {
    PendingJoiner joiner = pendingJoiners.computeIfAbsent(from, PendingJoiner::new);
    if (message instanceof PeerMessage.ModelRequest request
        && joiner.requestedModels.size() < MAX_REQUESTED_MODELS) {
      joiner.requestedModels.put(request.model(), request);
    } else if (message instanceof PeerMessage.JoinRequest joinRequest) {
      joiner.joinRequest = joinRequest;
    }
  }

  /** Forgets a peer that has joined or gone. */
  void removeJoiner(RemotePeer peer) {
    pendingJoiners.remove(peer);
  }

  private List<PendingJoiner> activeJoiners() {
    return pendingJoiners.isEmpty()
        ? List.of()
        : pendingJoiners.values().stream()
            .filter(joiner -> !joiner.rejected && joiner.peer.lossReason() == null)
            .toList();
  }

  /**
   * Sends the snapshots that joiners are waiting for. A model is consistent while its reducer's
   * call is running.
   *
   * @param beforeOpening whether this member has yet to open the round. Otherwise the extra donors
   *     may have finished it, so a snapshot that needs them waits for the next.
   */
  void sendSnapshots(RoundInput running, boolean beforeOpening) {
    String name = running.reducerName();
    if (name == null || pendingJoiners.isEmpty()) {
      return;
    }
    List<PendingJoiner> waiting =
        activeJoiners().stream().filter(each -> each.requestedModels.containsKey(name)).toList();
    SnapshotStateAccessor model = state.model(name);
    if (model == null) {
      for (PendingJoiner joiner : waiting) {
        byte[] signature = CallSignature.of("reduce, without a replica").encode();
        joiner.requestedModels.remove(name);
        joiner.peer.bulkStream.send(
            new BulkHeader.Manifest(name, signature, List.of(), new byte[0]));
      }
    } else if (!waiting.isEmpty() && !waitsForSpace() && model.canSave()) {
      List<PendingJoiner> ready =
          waiting.stream().filter(each -> beforeOpening || each.hasOneDonor(name)).toList();
      if (!ready.isEmpty()) {
        sendSnapshot(ready, name, model);
      }
    }
  }

  /** While the space for a snapshot is being prepared, the group trains on, if it may. */
  private boolean waitsForSpace() {
    ActiveView activeView = sequencer.activeView();
    return context.spool().isReserving() && activeView != null && !needsJoiner(activeView);
  }

  private boolean needsJoiner(ActiveView activeView) {
    boolean tooFew = activeView.ranks.size() < context.config().groupConfig().minMembers();
    return (tooFew || context.expectedJoiners().isAnyMissingFrom(activeView.ranks))
        && activeView.isOldestMember();
  }

  private void sendSnapshot(List<PendingJoiner> joiners, String name, SnapshotStateAccessor model) {
    try (SnapshotWriter snapshot = new SnapshotWriter(model, context.spool())) {
      for (PendingJoiner joiner : joiners) {
        PeerMessage.ModelRequest request = requireNonNull(joiner.requestedModels.remove(name));
        joiner.followedModels.add(name);
        joiner.limitBytes += snapshot.tensorBytes();
        joiner.limitMessages += snapshot.pieceCount();
        sendOrReject(
            List.of(joiner),
            () -> snapshotSender.sendAsLeadDonor(joiner.peer, request, model, snapshot));
      }
    }
  }

  /** Sends what needs storage. If there is no space, the joiners fail and this member continues. */
  private static void sendOrReject(List<PendingJoiner> receivers, Runnable send) {
    try {
      send.run();
    } catch (UncheckedIOException | OutOfMemoryError e) {
      for (PendingJoiner joiner : receivers) {
        reject(joiner, new BulkHeader.Failure(ErrorText.reason(e)));
        LOG.warn("Turning {} away, since {}", joiner.peer.memberInfo, ErrorText.reason(e));
      }
    }
  }

  /** Forwards a result to the joiners that follow its model. */
  void onRoundFinished(RoundInput roundInput, RoundResult result) {
    if (pendingJoiners.isEmpty()) {
      return;
    }
    List<PendingJoiner> active = activeJoiners();
    String model = roundInput.reducerName();
    if (model != null && result.ranks().size() < context.config().groupConfig().minMembers()) {
      active.forEach(joiner -> joiner.reductionsBelowMinimum++);
    }
    List<PendingJoiner> followers =
        active.stream().filter(joiner -> joiner.followedModels.contains(model)).toList();
    if (model != null && !followers.isEmpty() && state.model(model) != null) {
      BulkHeader header =
          new BulkHeader.Replay(model, state.position(model), WireReader.encode(result::write));
      sendOrReject(
          followers,
          () -> {
            BulkMessage copy = BulkMessage.of(header, result.parts()).copyTo(context.spool());
            followers.forEach(joiner -> joiner.peer.bulkStream.send(copy));
            copy.release();
          });
    }
  }

  @Override
  public boolean mayOpenRound(RoundInput roundInput, ActiveView activeView) {
    sendSnapshots(roundInput, true);
    boolean held = false;
    boolean joinerNeedsLaterCall = false;
    for (PendingJoiner joiner : activeJoiners()) {
      checkJoiner(joiner, roundInput);
      held |= !joiner.rejected && (joiner.hasTicket || joiner.isFarBehind());
      joinerNeedsLaterCall |=
          !joiner.rejected
              && joiner.needsLaterRound(roundInput)
              && joiner.reductionsBelowMinimum < MAX_REDUCTIONS_BELOW_MINIMUM;
    }
    boolean needsJoiner = needsJoiner(activeView);
    // Invariant: a group waits while it is below its minimum.
    return !held && (!needsJoiner || joinerNeedsLaterCall);
  }

  private void checkJoiner(PendingJoiner joiner, RoundInput roundInput) {
    long backlog = joiner.peer.bulkStream.unsentBytes();
    long nowNs = context.environment().nowNs();
    if (backlog > 0) {
      context.expectedJoiners().onSendingState(joiner.peer.memberInfo.rank());
    }
    PeerMessage.JoinRequest joinRequest = joiner.joinRequest;
    if (joiner.hasTicket) {
      joiner.ticketDeadlineNs = backlog > 0 ? ticketDeadlineNs(nowNs) : joiner.ticketDeadlineNs;
      if (nowNs >= joiner.ticketDeadlineNs || !canAdmit.getAsBoolean()) {
        reject(joiner, new BulkHeader.TicketExpired());
      }
      return;
    }
    if (joinRequest == null || !joiner.requestedModels.isEmpty()) {
      return;
    }
    boolean firstCheck = joiner.seenRound != sequencer.finishedRounds();
    joiner.seenRound = sequencer.finishedRounds();
    CallSignature joinPoint = roundInput.baseSignature();
    if (joinRequest.isFor(roundInput)) {
      // A joiner whose backlog has stopped shrinking will never catch up unless the group waits.
      boolean due = backlog == 0 || (firstCheck && backlog >= joiner.backlogAtJoinPoint);
      joiner.backlogAtJoinPoint = firstCheck ? backlog : joiner.backlogAtJoinPoint;
      if (due && canAdmit.getAsBoolean()) {
        sendTicket(joiner, nowNs);
      }
    } else if (!joinRequest.wasEvicted() && joinRequest.title().equals(joinPoint.title())) {
      reject(joiner, new BulkHeader.CallMismatch(joinPoint.encode()));
    }
  }

  private long ticketDeadlineNs(long nowNs) {
    return nowNs + context.config().peerTimeoutNs() + TICKET_GRACE_NS;
  }

  private void sendTicket(PendingJoiner joiner, long nowNs) {
    joiner.hasTicket = true;
    joiner.ticketDeadlineNs = ticketDeadlineNs(nowNs);
    joiner.peer.bulkStream.send(
        new BulkHeader.Ticket(
            sequencer.finishedRounds(),
            sequencer.lastView(),
            WireReader.encode(state::writeTicket)));
  }

  private static void reject(PendingJoiner joiner, BulkHeader reason) {
    joiner.rejected = true;
    joiner.peer.bulkStream.endWith(reason);
  }
}
