package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.membership.MemberInfo;
import io.gradwire.internal.snapshot.SnapshotLoader;
import io.gradwire.internal.snapshot.SnapshotSize;
import io.gradwire.internal.snapshot.SnapshotStateAccessor;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import java.util.ArrayDeque;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The joiner's side of joining a running group: it downloads a snapshot of each model from several
 * donors, replays the results that the lead donor sends after it, and asks to join. {@link
 * DonorProtocol} is the lead donor's side.
 *
 * <p>Only one donor has copied each slice of a round's model. So if any fails, the attempt fails,
 * and a new incarnation starts again. Closing the old one's links frees all that the donors hold.
 */
final class JoinerProtocol {
  private static final Logger LOG = LoggerFactory.getLogger(JoinerProtocol.class);

  /**
   * After replaying this many results the joiner asks to join even if more keep coming, and the
   * group waits while it replays the rest.
   */
  private static final int MAX_REPLAYS = 1024;

  final RemotePeer leadDonor;
  private final ProtocolContext context;
  private final TransferableState state;
  private final RoundSequencer sequencer;

  /** The lead donor's messages other than pieces. They wait while a download is running. */
  private final Queue<BulkMessage> queued = new ArrayDeque<>();

  private final Map<String, SnapshotDownload> downloads = new LinkedHashMap<>();
  private long queuedBytes;
  private int replays;
  private boolean busy;
  private @Nullable CallSignature joinPoint;
  private boolean hasTicket;
  private boolean failed;

  /** Why the lead donor has turned this worker away, or null. */
  private @Nullable String refusal;

  JoinerProtocol(RemotePeer leadDonor, ProtocolContext context, RoundSequencer sequencer) {
    this.leadDonor = leadDonor;
    this.context = context;
    this.sequencer = sequencer;
    state = context.state();
  }

  /** Queues a message for the caller's thread, which is the only one that may touch the models. */
  void receive(RemotePeer from, BulkHeader header, BulkMessage message) {
    if (header instanceof BulkHeader.Piece piece) {
      SnapshotDownload download = downloads.get(piece.model());
      if (download == null || (from != leadDonor && !download.extraDonors.contains(from))) {
        throw new MalformedMessageException("sent a piece of a snapshot unasked");
      }
      download.add(from, piece.index(), message);
    } else if (header instanceof BulkHeader.Failure failure && from == leadDonor) {
      refusal = failure.reason();
    } else if (header instanceof BulkHeader.Failure failure) {
      onDonorFailure(from, "cannot send its slice, since " + failure.reason());
    } else if (header instanceof BulkHeader.TicketExpired) {
      failed |= from == leadDonor;
    } else if (from == leadDonor) {
      queued.add(message.retain());
      queuedBytes += message.size();
    }
    // If the program is busy elsewhere, or a slice is late, and this much has queued up, starting
    // again from a new snapshot is cheaper than replaying it.
    long pieceBytes = downloads.values().stream().mapToLong(SnapshotDownload::queuedBytes).sum();
    long limitBytes = DonorProtocol.BACKLOG_BYTES + 2 * state.maxBytes() * downloads.size();
    if (!failed && queuedBytes + pieceBytes > limitBytes) {
      failed = true;
      context.donorSelector().onFailure(null);
    }
  }

  private void onDonorFailure(RemotePeer donor, String reason) {
    if (!failed) {
      LOG.warn("Fetching the model again, since {} {}", donor.memberInfo, reason);
      context.donorSelector().onFailure(donor);
    }
    failed = true;
  }

  void discard() {
    queued.forEach(BulkMessage::release);
    queued.clear();
    downloads.values().forEach(SnapshotDownload::discard);
  }

  /** Whether this attempt to join has failed, so that a new incarnation must try again. */
  boolean hasFailed() {
    return failed;
  }

  boolean hasTicket() {
    return hasTicket;
  }

  /** Whether there may be more messages to process without waiting. */
  boolean isBusy() {
    return busy && !hasTicket;
  }

  /**
   * Loads the pieces that have arrived, and processes one other message. Returns whether the models
   * have caught up with the messages received so far.
   */
  boolean catchUp(MemberInfo self, Collection<RemotePeer> members) {
    // A closed model may not be written to, and a new one with its name needs a new snapshot.
    downloads.forEach((name, download) -> failed |= state.model(name) != download.model);
    if (failed) {
      return false;
    }
    List<String> models = state.models();
    models.stream()
        .filter(model -> !downloads.containsKey(model))
        .forEach(model -> requestModel(model, self, members));
    if (refusal != null) {
      throw new GroupLostException(
          "cannot join: " + leadDonor.memberInfo + " cannot send the model, since " + refusal);
    }
    try {
      downloads.values().forEach(this::advance);
      busy =
          !queued.isEmpty() && downloads.values().stream().noneMatch(SnapshotDownload::isRunning);
      if (busy) {
        handleNext(self);
      }
    } catch (MalformedMessageException e) {
      throw RoundRunner.protocolError("cannot join: " + leadDonor.memberInfo, e);
    }
    return !failed && models.stream().allMatch(this::isLoaded) && (!busy || replays >= MAX_REPLAYS);
  }

  private void requestModel(String model, MemberInfo self, Collection<RemotePeer> members) {
    List<RemotePeer> extraDonors = context.donorSelector().select(self, leadDonor, members);
    if (extraDonors != null) {
      downloads.put(
          model, new SnapshotDownload(context, requireNonNull(state.model(model)), extraDonors));
      SnapshotSize size = state.modelSize(model);
      long sliceBytes = size.sliceBytes(extraDonors.size() + 1);
      extraDonors.forEach(donor -> announceSlice(donor, sliceBytes));
      announceSlice(leadDonor, size.totalBytes() - extraDonors.size() * sliceBytes);
      leadDonor.send(
          new PeerMessage.ModelRequest(
              model, extraDonors.stream().map(peer -> peer.memberInfo.incarnation()).toList()));
    }
  }

  private static void announceSlice(RemotePeer donor, long bytes) {
    if (FrameSpool.needsFile(bytes)) {
      donor.send(new PeerMessage.SliceNotice(bytes));
    }
  }

  private void advance(SnapshotDownload download) {
    SnapshotDownload.DonorFailure failure = download.advance();
    if (failure != null && failure.donor() == leadDonor) {
      throw new MalformedMessageException(failure.reason());
    } else if (failure != null) {
      onDonorFailure(failure.donor(), failure.reason());
    }
  }

  private boolean isLoaded(String model) {
    SnapshotDownload download = downloads.get(model);
    return download != null && download.isComplete();
  }

  void requestJoin(CallSignature call, boolean wasEvicted) {
    if (joinPoint == null) {
      joinPoint = call;
      leadDonor.send(new PeerMessage.JoinRequest(call.title(), call.hash(), wasEvicted));
    }
  }

  private void handleNext(MemberInfo self) {
    BulkMessage message = queued.remove();
    queuedBytes -= message.size();
    try {
      handle(message, self);
    } finally {
      message.release();
    }
  }

  private void handle(BulkMessage message, MemberInfo self) {
    BulkHeader header = message.header();
    if (header instanceof BulkHeader.Manifest manifest && !isLoaded(manifest.model())) {
      beginDownload(manifest, self);
    } else if (header instanceof BulkHeader.Replay replay && isLoaded(replay.model())) {
      RoundResult result = RoundResult.read(WireReader.of(replay.result()), message.payloads());
      state.replay(replay.model(), replay.position(), result);
      replays++;
    } else if (header instanceof BulkHeader.Ticket ticket && joinPoint != null) {
      state.applyTicket(WireReader.of(ticket.reducers()));
      sequencer.startAt(ticket.finishedRounds(), ticket.lastView());
      context.donorSelector().onJoined();
      hasTicket = true;
    } else if (header instanceof BulkHeader.CallMismatch call && joinPoint != null) {
      throw mismatch(joinPoint, self, CallSignature.decode(call.signature()));
    } else {
      throw new MalformedMessageException("sent a message for joiners out of turn");
    }
  }

  private void beginDownload(BulkHeader.Manifest manifest, MemberInfo self) {
    SnapshotDownload download = downloads.get(manifest.model());
    if (download != null) {
      SnapshotStateAccessor model = download.model;
      CallSignature theirs = CallSignature.decode(manifest.signature());
      if (theirs.hash() != model.signature().hash()) {
        throw mismatch(model.signature(), self, theirs);
      }
      download.begin(new SnapshotLoader(model, manifest.manifest()), manifest.slices());
    }
  }

  private MismatchException mismatch(CallSignature ours, MemberInfo self, CallSignature theirs) {
    return new MismatchException(
        "cannot join: "
            + ours.describeDifference(self.toString(), leadDonor.memberInfo.toString(), theirs));
  }

  /** Describes what the joiner is waiting for, for an error message. */
  String describeWait() {
    for (String model : downloads.keySet()) {
      if (!isLoaded(model)) {
        return leadDonor.memberInfo
            + " has not sent \""
            + model
            + "\", which it does in that replica's next step";
      }
    }
    if (hasTicket) {
      return "the coordinator has not admitted this worker";
    }
    return "the running group has not come to this join point; give reducers the same names on"
        + " every rank, and leave out those that the group has finished with";
  }
}
