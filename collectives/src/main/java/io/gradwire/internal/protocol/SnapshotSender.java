package io.gradwire.internal.protocol;

import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.snapshot.SnapshotStateAccessor;
import io.gradwire.internal.snapshot.SnapshotWriter;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.transport.internal.ErrorText;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Sends a member's slices of snapshots to joiners, as the lead donor or as an extra one.
 *
 * <p>A model does not change while its reducer's round runs, and is then the same on all members.
 * The lead donor sends each extra donor a {@link PeerMessage.SliceRequest} just before it opens
 * such a round. Nobody can finish the round without that opening, which follows on the same stream,
 * so all donors copy their slices from the same round with no further agreement.
 *
 * <p>That round waits for the copies. So each donor first prepares the space for a large slice
 * while training goes on, and the lead donor takes the checksums in the pass that copies its slice.
 */
final class SnapshotSender {
  private static final int MAX_SLICE_REQUESTS = 1024;

  private final ProtocolContext context;
  private final RoundSequencer sequencer;
  private final PeerSet peers;
  private final List<PeerMessage.SliceRequest> sliceRequests = new ArrayList<>();

  /** The joiners that have announced a slice, and have not got it yet. */
  private final Set<RemotePeer> announcedJoiners = new HashSet<>();

  SnapshotSender(ProtocolContext context, RoundSequencer sequencer, PeerSet peers) {
    this.context = context;
    this.sequencer = sequencer;
    this.peers = peers;
  }

  /** Starts to prepare the space for a joiner's slice. */
  void onSliceNotice(RemotePeer joiner, PeerMessage.SliceNotice notice) {
    long bytes = Math.min(notice.bytes(), context.state().maxBytes());
    if (joiner.index < 0 && FrameSpool.needsFile(bytes)) {
      announcedJoiners.add(joiner);
      context.spool().reserve(bytes);
    }
  }

  /** Frees the prepared space once no joiner is waiting for it. */
  private void releaseUnneededSpace() {
    announcedJoiners.removeIf(
        joiner ->
            joiner.index >= 0
                || joiner.lossReason() != null
                || peers.byIncarnation().get(joiner.memberInfo.incarnation()) != joiner);
    if (announcedJoiners.isEmpty()) {
      context.spool().cancelReserve();
    }
  }

  /** Asks the extra donors that are still members for their slices, and returns those. */
  private List<SnapshotSlice> requestSlices(
      RemotePeer joiner, PeerMessage.ModelRequest request, SnapshotWriter snapshot) {
    List<RemotePeer> donors =
        request.extraDonors().stream()
            .map(peers.byIncarnation()::get)
            .filter(peer -> peer != null && peer.index >= 0 && peer.lossReason() == null)
            .limit(DonorSelector.MAX_DONORS - 1)
            .toList();
    List<SnapshotSlice> slices = new ArrayList<>();
    int start = 0;
    for (int i = 0; i < donors.size(); i++) {
      int end = snapshot.sliceStart(i + 1, donors.size() + 1);
      SnapshotSlice slice = new SnapshotSlice(donors.get(i).memberInfo.incarnation(), start, end);
      if (start < end) {
        slices.add(slice);
        long round = sequencer.finishedRounds();
        long to = joiner.memberInfo.incarnation();
        donors.get(i).send(new PeerMessage.SliceRequest(round, to, request.model(), slice));
      }
      start = end;
    }
    return slices;
  }

  /** Asks the extra donors for their slices, and queues the manifest and the remaining pieces. */
  void sendAsLeadDonor(
      RemotePeer joiner,
      PeerMessage.ModelRequest request,
      SnapshotStateAccessor state,
      SnapshotWriter snapshot) {
    String model = request.model();
    List<SnapshotSlice> slices = requestSlices(joiner, request, snapshot);
    int start = slices.isEmpty() ? 0 : slices.get(slices.size() - 1).end();
    announcedJoiners.remove(joiner);
    joiner.bulkStream.send(
        new BulkHeader.Manifest(
            model, state.signature().encode(), slices, snapshot.manifest(start)));
    sendPieces(joiner, model, snapshot, start, snapshot.pieceCount());
  }

  private static void sendPieces(
      RemotePeer joiner, String model, SnapshotWriter snapshot, int start, int end) {
    for (int index = start; index < end; index++) {
      joiner.bulkStream.send(new BulkHeader.Piece(model, index), snapshot.piece(index));
    }
  }

  /** A request beyond the limit is dropped, which its joiner takes for a stalled donor. */
  void onSliceRequest(PeerMessage.SliceRequest request) {
    if (sliceRequests.size() < MAX_SLICE_REQUESTS) {
      sliceRequests.add(request);
    }
  }

  /** As an extra donor, answers the requests whose round is running or has passed. */
  void sendRequestedSlices() {
    releaseUnneededSpace();
    if (sliceRequests.isEmpty()) {
      return;
    }
    RoundInput running = sequencer.roundInput();
    long begunRounds = sequencer.finishedRounds() + (running == null ? 0 : 1);
    List<PeerMessage.SliceRequest> due =
        sliceRequests.stream().filter(request -> request.round() < begunRounds).toList();
    sliceRequests.removeAll(due);
    String model = due.isEmpty() || running == null ? null : running.reducerName();
    SnapshotStateAccessor state = model == null ? null : context.state().model(model);
    try (SnapshotWriter snapshot =
        state == null ? null : new SnapshotWriter(state, context.spool())) {
      for (PeerMessage.SliceRequest request : due) {
        RemotePeer joiner = peers.byIncarnation().get(request.joiner());
        boolean inTime =
            request.round() == sequencer.finishedRounds() && request.model().equals(model);
        if (joiner != null && joiner.index < 0) {
          announcedJoiners.remove(joiner);
          sendSlice(joiner, request, inTime ? snapshot : null);
        }
      }
    }
  }

  /** A view change can finish a round before its request arrives. */
  private static void sendSlice(
      RemotePeer joiner, PeerMessage.SliceRequest request, @Nullable SnapshotWriter snapshot) {
    SnapshotSlice slice = request.slice();
    if (snapshot == null || slice.end() > snapshot.sharedPieceCount()) {
      joiner.bulkStream.endWith(new BulkHeader.Failure("it does not have that round's model"));
      return;
    }
    try {
      sendPieces(joiner, request.model(), snapshot, slice.start(), slice.end());
    } catch (UncheckedIOException | OutOfMemoryError e) {
      joiner.bulkStream.endWith(new BulkHeader.Failure(ErrorText.reason(e)));
    }
  }
}
