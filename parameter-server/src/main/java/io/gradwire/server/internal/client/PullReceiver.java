package io.gradwire.server.internal.client;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.wire.ChunkedMessageAssembler;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.SpooledFrame;
import io.gradwire.server.internal.config.ServerCodecs;
import io.gradwire.server.internal.config.ServerShardRange;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerReply.Answer;
import io.gradwire.server.internal.wire.ServerReply.Attachment;
import io.gradwire.server.internal.wire.ServerReply.AttachmentKind;
import io.gradwire.server.internal.wire.ServerRoundParticipants;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Receives what one server sends in reply to a session's pulls. For most tensors it keeps a local
 * copy of the server's range, and applies values and deltas to it as they arrive. For an
 * {@linkplain ServerTensorDescriptor#isAveragingOnly averaging-only} tensor it keeps the frames of
 * the requested rounds.
 */
final class PullReceiver {
  private final ServerTensorDescriptor descriptor;
  final ServerShardRange range;
  private final Kernels kernels;
  private final LongSupplier stopwatch;
  private final StatefulCodec codec;
  private final Map<Long, PagedFrame> roundFrames = new HashMap<>();
  private final Map<Long, byte[]> summaries = new HashMap<>();

  /** During a full pull: the offset at which the values of each version start. */
  private final NavigableMap<Long, Long> versionOffsets = new TreeMap<>();

  private PagedFrame spare = new PagedFrame();
  private PagedFrame body = spare;
  private @Nullable PagedFrame blob;

  /** It is as large as a model, so it goes to a temporary file. */
  private @Nullable SpooledFrame snapshot;

  private @Nullable Tensor localCopy;
  private @Nullable Tensor delta;
  private long keptBytes;
  private long filledLength;
  private long heldVersion = PullSpec.NO_VERSION;
  private boolean isExactVersion;

  long decodeNs;

  PullReceiver(
      ServerTensorDescriptor descriptor,
      ServerShardRange range,
      Kernels kernels,
      KernelChoice kernelChoice,
      LongSupplier stopwatch) {
    this.descriptor = descriptor;
    this.range = range;
    this.kernels = kernels;
    this.stopwatch = stopwatch;
    codec = ServerCodecs.open(descriptor.pulls(), range, kernelChoice);
  }

  /** Describes what the server must send to bring the local copy up to date. */
  PullSpec pullSpec() {
    return new PullSpec(
        isExactVersion || descriptor.isAveragingOnly()
            ? PullSpec.Kind.DELTAS
            : PullSpec.Kind.ALL_VALUES,
        heldVersion);
  }

  /** Called each time that a request is sent or resent. */
  void beginReply() {
    roundFrames.values().stream().findAny().ifPresent(frame -> spare = frame);
    roundFrames.clear();
    summaries.clear();
    versionOffsets.clear();
    blob = null;
    dropSnapshot();
    keptBytes = 0;
    filledLength = 0;
  }

  /** Returns where to store an attachment, or throws if the server sends more than it may. */
  ChunkedMessageAssembler.Target beginBody(AttachmentKind kind, long size) {
    long maxBytes =
        switch (kind) {
          case VALUES -> Float.BYTES * Attachment.MAX_VALUES;
          case DELTA -> codec.maxFrameBytes(0);
          case SUMMARY -> ServerRoundParticipants.MAX_BYTES;
          case BLOB, SNAPSHOT -> descriptor.maxBlobBytes();
        };
    long maxKept =
        range.maxDeltaLogBytes() + codec.maxFrameBytes(0) + 2L * ServerRoundParticipants.MAX_BYTES;
    if (size > maxBytes || keptBytes > maxKept) {
      throw new MalformedMessageException("sent more data than the tensor's size allows");
    }
    if (kind == AttachmentKind.SNAPSHOT) {
      dropSnapshot();
      SpooledFrame spooled = new FrameSpool().allocate(size);
      snapshot = spooled;
      return (offset, bytes) -> {
        if (snapshot == spooled) {
          spooled.write(offset, bytes);
        }
      };
    }
    body = kind == AttachmentKind.VALUES || kind == AttachmentKind.DELTA ? spare : new PagedFrame();
    body.resizeKeepingCapacity(size);
    return body::write;
  }

  private void dropSnapshot() {
    if (snapshot != null) {
      SpooledFrame.release(snapshot);
      snapshot = null;
    }
  }

  /** Called when the attachment's body is complete. */
  void accept(Attachment header) {
    long startNs = stopwatch.getAsLong();
    if (header.kind() == AttachmentKind.VALUES) {
      overwrite(header, body);
    } else if (header.kind() == AttachmentKind.DELTA && !descriptor.isAveragingOnly()) {
      applyDelta(header.version(), body);
    } else if (header.kind() != AttachmentKind.SNAPSHOT) {
      keptBytes += Long.SIZE + body.size();
      switch (header.kind()) {
        case DELTA -> {
          roundFrames.put(header.version(), body);
          spare = new PagedFrame();
        }
        case SUMMARY -> summaries.put(header.version(), body.toByteArray());
        default -> blob = body;
      }
    }
    decodeNs += stopwatch.getAsLong() - startNs;
  }

  private Tensor localCopy() {
    if (localCopy == null) {
      localCopy = SegmentedTensor.zeros(range.length());
    }
    return localCopy;
  }

  private void overwrite(Attachment values, PagedFrame body) {
    long length = body.size() / Float.BYTES;
    if (values.offset() == 0) {
      versionOffsets.clear();
      filledLength = 0;
    }
    if (descriptor.isAveragingOnly()
        || values.offset() != filledLength
        || length > range.length() - filledLength) {
      throw new MalformedMessageException("sent values at an unexpected offset");
    }
    isExactVersion = false;
    versionOffsets.putIfAbsent(values.version(), filledLength);
    kernels.copy(
        body.asTensor(0, length, DataType.FLOAT32),
        range.inPullOrder(localCopy()).slice(filledLength, length));
    filledLength += length;
  }

  /** Adds a delta to the values that are older than it, with the same arithmetic as the server. */
  private void applyDelta(long version, PagedFrame frame) {
    if (versionOffsets.isEmpty() && !(isExactVersion && version > heldVersion)) {
      throw new MalformedMessageException("sent a delta that does not follow the client's version");
    }
    delta = delta == null ? SegmentedTensor.zeros(range.length()) : delta;
    codec.decompress(frame, delta);
    Map.Entry<Long, Long> newer = versionOffsets.ceilingEntry(version);
    long length =
        Math.min(range.nonFrozen().length(), newer == null ? Long.MAX_VALUE : newer.getValue());
    Tensor older = range.nonFrozen().view(localCopy()).slice(0, length);
    kernels.sum(
        List.of(older, range.nonFrozen().view(delta).slice(0, length)),
        SumCoefficients.firstPlus(1),
        older);
    heldVersion = versionOffsets.isEmpty() ? version : heldVersion;
  }

  void finishPull(Answer answer) {
    heldVersion = answer.version();
    isExactVersion = answer.flag();
  }

  long heldVersion() {
    return heldVersion;
  }

  /**
   * Overwrites this server's range of {@code whole} with the local copy, or for an averaging-only
   * tensor with the mean of the given round.
   */
  void copyTo(long version, Tensor whole) {
    long startNs = stopwatch.getAsLong();
    Tensor out = range.in(whole);
    PagedFrame frame = roundFrames.get(version);
    if (!descriptor.isAveragingOnly()) {
      kernels.copy(localCopy(), out);
    } else if (frame == null) {
      kernels.clear(out);
    } else {
      codec.decompress(frame, out);
    }
    decodeNs += stopwatch.getAsLong() - startNs;
  }

  Optional<ServerRoundParticipants> summary(long version) {
    return Optional.ofNullable(summaries.get(version)).map(ServerRoundParticipants::decode);
  }

  /** The round summary that came with the answer to a push, if any. */
  Optional<ServerRoundParticipants> pushSummary() {
    return summaries.values().stream().findAny().map(ServerRoundParticipants::decode);
  }

  /** Returns the snapshot, which the caller must {@link SpooledFrame#release}, or else the blob. */
  Frame takeBlob() {
    Frame taken = snapshot != null ? snapshot : blob;
    if (taken == null) {
      throw new MalformedMessageException("sent no blob");
    }
    snapshot = null;
    blob = null;
    return taken;
  }

  void close() {
    codec.close();
    dropSnapshot();
  }
}
