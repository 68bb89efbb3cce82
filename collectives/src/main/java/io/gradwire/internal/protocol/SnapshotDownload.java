package io.gradwire.internal.protocol;

import io.gradwire.internal.snapshot.SnapshotLoader;
import io.gradwire.internal.snapshot.SnapshotStateAccessor;
import io.gradwire.internal.wire.MalformedMessageException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * A joiner's download of one model's snapshot. It loads the pieces as they arrive, and watches the
 * extra donors. Pieces that overtake the manifest wait in the spool.
 */
final class SnapshotDownload {
  /** Why a donor's slice will not come, as a phrase that follows its name. */
  record DonorFailure(RemotePeer donor, String reason) {}

  private record Piece(RemotePeer from, int index, BulkMessage message) {}

  private static final class SliceProgress {
    final RemotePeer donor;
    final SnapshotSlice slice;
    long receivedBytes = -1;
    long lastProgressNs;

    SliceProgress(RemotePeer donor, SnapshotSlice slice) {
      this.donor = donor;
      this.slice = slice;
    }
  }

  final SnapshotStateAccessor model;
  final List<RemotePeer> extraDonors;
  private final ProtocolContext context;
  private final Queue<Piece> pieces = new ArrayDeque<>();
  private final List<SliceProgress> slices = new ArrayList<>();
  private @Nullable SnapshotLoader loader;
  private long queuedBytes;

  SnapshotDownload(
      ProtocolContext context, SnapshotStateAccessor model, List<RemotePeer> extraDonors) {
    this.context = context;
    this.model = model;
    this.extraDonors = extraDonors;
  }

  void add(RemotePeer from, int index, BulkMessage message) {
    queuedBytes += message.payload().size();
    pieces.add(new Piece(from, index, message.retain()));
  }

  long queuedBytes() {
    return queuedBytes;
  }

  /** Takes the manifest's loader, and the extra donors' slices. */
  void begin(SnapshotLoader manifestLoader, List<SnapshotSlice> extraSlices) {
    loader = manifestLoader;
    for (SnapshotSlice slice : extraSlices) {
      RemotePeer donor =
          extraDonors.stream()
              .filter(peer -> peer.memberInfo.incarnation() == slice.donor())
              .findAny()
              .orElseThrow(() -> new MalformedMessageException("named an unknown donor"));
      slices.add(new SliceProgress(donor, slice));
    }
  }

  /** Whether the model is partly overwritten. */
  boolean isRunning() {
    return loader != null && !loader.isComplete();
  }

  boolean isComplete() {
    return loader != null && loader.isComplete();
  }

  /** Loads the pieces that have arrived. Returns why the download cannot finish, or null. */
  @Nullable DonorFailure advance() {
    if (loader == null) {
      return null;
    }
    for (Piece piece = pieces.poll(); piece != null; piece = pieces.poll()) {
      try {
        queuedBytes -= piece.message.payload().size();
        if (!loader.load(piece.index, piece.message.payload())) {
          return new DonorFailure(piece.from, "sent a piece that the manifest does not list");
        }
      } finally {
        piece.message.release();
      }
    }
    for (SliceProgress each : slices) {
      String reason = loader.lacksAny(each.slice.start(), each.slice.end()) ? check(each) : null;
      if (reason != null) {
        return new DonorFailure(each.donor, reason);
      }
    }
    return null;
  }

  private @Nullable String check(SliceProgress progress) {
    long nowNs = context.environment().nowNs();
    if (progress.receivedBytes != progress.donor.bulkStream.receivedBytes()) {
      progress.receivedBytes = progress.donor.bulkStream.receivedBytes();
      progress.lastProgressNs = nowNs;
    }
    if (progress.donor.lossReason() != null) {
      return "has gone";
    }
    boolean stalled = nowNs - progress.lastProgressNs >= context.config().peerTimeoutNs();
    return stalled ? "has sent none of its slice for the peer timeout" : null;
  }

  void discard() {
    pieces.forEach(piece -> piece.message.release());
    pieces.clear();
  }
}
