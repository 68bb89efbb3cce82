package io.gradwire.internal.protocol;

import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.ErrorText;
import java.io.UncheckedIOException;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The donor's side of joining. While the group trains, it sends a joiner a snapshot of each model
 * and then every result. Once the joiner has caught up and the group reaches the join point that
 * the joiner waits at, the donor sends a ticket and delays that round until the joiner is in the
 * view. No member can finish a round that another has not opened, so the joiner joins in exactly
 * that round.
 *
 * <p>The same delay keeps a group that is below its minimum size waiting, and a sub-group that has
 * {@link ExpectedJoiners}.
 */
final class DonorProtocol implements RoundSequencer.RoundGate {
  /**
   * The group waits for a joiner whose unsent results exceed this size plus that of four snapshots.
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
    final Set<String> requestedModels = new HashSet<>();
    final Set<String> followedModels = new HashSet<>();
    long limitBytes = BACKLOG_BYTES;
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

    boolean isFarBehind() {
      return peer.bulkStream.unsentBytes() > limitBytes
          || peer.bulkStream.unsentMessages() > BACKLOG_RESULTS;
    }
  }

  private final ProtocolConfig config;
  private final ProtocolEnvironment environment;
  private final TransferableState transferableState;
  private final FrameSpool spool;
  private final RoundSequencer sequencer;
  private final ExpectedJoiners expectedJoiners;
  private final BooleanSupplier canAdmit;
  private final Map<RemotePeer, PendingJoiner> pendingJoiners = new LinkedHashMap<>();

  DonorProtocol(
      ProtocolConfig config,
      ProtocolEnvironment environment,
      TransferableState transferableState,
      FrameSpool spool,
      RoundSequencer sequencer,
      ExpectedJoiners expectedJoiners,
      BooleanSupplier canAdmit) {
    this.config = config;
    this.environment = environment;
    this.transferableState = transferableState;
    this.spool = spool;
    this.sequencer = sequencer;
    this.expectedJoiners = expectedJoiners;
    this.canAdmit = canAdmit;
  }

  void onMessage(RemotePeer from, PeerMessage message) {
    PendingJoiner joiner = pendingJoiners.computeIfAbsent(from, PendingJoiner::new);
    if (message instanceof PeerMessage.ModelRequest request
        && joiner.requestedModels.size() < MAX_REQUESTED_MODELS) {
      joiner.requestedModels.add(request.model());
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
   */
  void sendSnapshots(RoundInput running) {
    String model = running.reducerName();
    if (model == null || pendingJoiners.isEmpty()) {
      return;
    }
    List<PendingJoiner> waiting =
        activeJoiners().stream().filter(joiner -> joiner.requestedModels.contains(model)).toList();
    if (waiting.isEmpty() || !transferableState.canSnapshot(model)) {
      return;
    }
    boolean hasModel = transferableState.hasModel(model);
    CallSignature signature =
        hasModel
            ? transferableState.describe(model)
            : CallSignature.of("reduce, without a replica");
    for (PendingJoiner joiner : waiting) {
      joiner.requestedModels.remove(model);
      joiner.peer.bulkStream.send(
          BulkMessage.of(
              BulkMessage.Kind.MODEL_SIGNATURE,
              out -> {
                WireReader.writeText(out, model);
                WireReader.writeBytes(out, signature.encode());
              },
              List.of()));
    }
    if (hasModel) {
      long size =
          sendCopy(
              waiting,
              () ->
                  BulkMessage.of(
                      BulkMessage.Kind.SNAPSHOT,
                      out -> WireReader.writeText(out, model),
                      List.of(transferableState.snapshot(model))));
      for (PendingJoiner joiner : waiting) {
        joiner.followedModels.add(model);
        joiner.limitBytes += 4 * size;
      }
    }
  }

  /**
   * Creates a message that needs storage, queues it, and returns its size. If there is no space,
   * the joiners fail and this member continues.
   */
  private static long sendCopy(List<PendingJoiner> receivers, Supplier<BulkMessage> factory) {
    BulkMessage message;
    try {
      message = factory.get();
    } catch (UncheckedIOException | OutOfMemoryError e) {
      String reason = ErrorText.reason(e);
      for (PendingJoiner joiner : receivers) {
        LOG.warn("Turning {} away, since {}", joiner.peer.memberInfo, reason);
        reject(
            joiner,
            BulkMessage.of(
                BulkMessage.Kind.FAILURE, out -> WireReader.writeText(out, reason), List.of()));
      }
      return 0;
    }
    receivers.forEach(joiner -> joiner.peer.bulkStream.send(message));
    message.release();
    return message.size();
  }

  /** Forwards a result to the joiners that follow its model. */
  void onRoundFinished(RoundInput roundInput, RoundResult result) {
    if (pendingJoiners.isEmpty()) {
      return;
    }
    List<PendingJoiner> active = activeJoiners();
    String model = roundInput.reducerName();
    if (model != null && result.ranks().size() < config.groupConfig().minMembers()) {
      active.forEach(joiner -> joiner.reductionsBelowMinimum++);
    }
    List<PendingJoiner> followers =
        active.stream().filter(joiner -> joiner.followedModels.contains(model)).toList();
    if (model != null && !followers.isEmpty() && transferableState.hasModel(model)) {
      BulkMessage step =
          BulkMessage.of(
              BulkMessage.Kind.REPLAY,
              out -> {
                WireReader.writeText(out, model);
                WireReader.writeBytes(out, transferableState.position(model));
                result.write(out);
              },
              result.parts());
      sendCopy(followers, () -> step.copyTo(spool));
    }
  }

  @Override
  public boolean mayOpenRound(RoundInput roundInput, ActiveView activeView) {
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
    boolean tooFew = activeView.ranks.size() < config.groupConfig().minMembers();
    boolean needsJoiner =
        (tooFew || expectedJoiners.isAnyMissingFrom(activeView.ranks))
            && activeView.isOldestMember();
    // Invariant: a group waits while it is below its minimum.
    return !held && (!needsJoiner || joinerNeedsLaterCall);
  }

  private void checkJoiner(PendingJoiner joiner, RoundInput roundInput) {
    long backlog = joiner.peer.bulkStream.unsentBytes();
    long nowNs = environment.nowNs();
    PeerMessage.JoinRequest joinRequest = joiner.joinRequest;
    if (joiner.hasTicket) {
      joiner.ticketDeadlineNs = backlog > 0 ? ticketDeadlineNs(nowNs) : joiner.ticketDeadlineNs;
      if (nowNs >= joiner.ticketDeadlineNs || !canAdmit.getAsBoolean()) {
        reject(joiner, BulkMessage.of(BulkMessage.Kind.TICKET_EXPIRED, out -> {}, List.of()));
      }
      return;
    }
    if (joinRequest == null || !joiner.requestedModels.isEmpty()) {
      return;
    }
    boolean firstCheck = joiner.seenRound != sequencer.finishedRounds();
    joiner.seenRound = sequencer.finishedRounds();
    CallSignature joinPoint = roundInput.joinPoint();
    if (joinRequest.isFor(roundInput)) {
      // A joiner whose backlog has stopped shrinking will never catch up unless the group waits.
      boolean due = backlog == 0 || (firstCheck && backlog >= joiner.backlogAtJoinPoint);
      joiner.backlogAtJoinPoint = firstCheck ? backlog : joiner.backlogAtJoinPoint;
      if (due && canAdmit.getAsBoolean()) {
        sendTicket(joiner, nowNs);
      }
    } else if (!joinRequest.wasEvicted() && joinRequest.title().equals(joinPoint.title())) {
      reject(
          joiner,
          BulkMessage.of(
              BulkMessage.Kind.CALL_MISMATCH,
              out -> WireReader.writeBytes(out, joinPoint.encode()),
              List.of()));
    }
  }

  private long ticketDeadlineNs(long nowNs) {
    return nowNs + config.peerTimeoutNs() + TICKET_GRACE_NS;
  }

  private void sendTicket(PendingJoiner joiner, long nowNs) {
    joiner.hasTicket = true;
    joiner.ticketDeadlineNs = ticketDeadlineNs(nowNs);
    joiner.peer.bulkStream.send(
        BulkMessage.of(
            BulkMessage.Kind.TICKET,
            out ->
                WireReader.writeList(
                    out.writeLongLE(sequencer.finishedRounds()).writeIntLE(sequencer.lastView()),
                    transferableState.ticket().entrySet(),
                    entry -> {
                      WireReader.writeText(out, entry.getKey());
                      WireReader.writeBytes(out, entry.getValue());
                    }),
            List.of()));
  }

  private static void reject(PendingJoiner joiner, BulkMessage reason) {
    joiner.rejected = true;
    joiner.peer.bulkStream.cancel();
    joiner.peer.bulkStream.send(reason);
  }
}
