package io.gradwire.server.internal.state;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecCheckpointHeader;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.server.internal.config.ServerCodecs;
import io.gradwire.server.internal.config.ServerShardRange;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.wire.ServerMessageBodies;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The values of a shard as clients see them. Each update's delta is compressed with the pull codec,
 * and only the decoded result is added, so that the server and every client hold the same bits. The
 * rest of the delta stays in the codec's residual.
 */
public final class ServerShardValues {
  private static final String VALUES = "tensor/values";
  private static final String VERSION = "tensor/version";
  private static final String UPDATES = "tensor/updates";
  private static final String ASSIGNED = "tensor/assigned";
  private static final String PULLS = "pulls/";
  private static final byte[] NO_SUMMARY = new byte[0];

  private final ServerTensorDescriptor descriptor;
  private final ServerShardRange range;
  private final Kernels kernels;
  private final StatefulCodec pullCodec;
  private final DeltaLog deltaLog;
  private final boolean alwaysPulledInFull;

  /** Null for an averaging-only tensor, which has only its delta log. */
  private final @Nullable Tensor values;

  private final @Nullable ServerOptimizer optimizer;
  private final Tensor inPullOrder;
  private long updates;
  private long assignedVersion;

  ServerShardValues(
      ServerTensorDescriptor descriptor,
      ServerShardRange range,
      Kernels kernels,
      KernelChoice kernelChoice) {
    this.descriptor = descriptor;
    this.range = range;
    this.kernels = kernels;
    boolean averagingOnly = descriptor.isAveragingOnly();
    alwaysPulledInFull = descriptor.isAlwaysPulledInFull();
    pullCodec = ServerCodecs.open(descriptor.pulls(), range, kernelChoice);
    deltaLog =
        new DeltaLog(
            range.maxDeltaLogBytes(),
            averagingOnly ? Long.MAX_VALUE : Float.BYTES * range.nonFrozen().length());
    values = averagingOnly ? null : SegmentedTensor.zeros(range.length());
    optimizer = averagingOnly ? null : new ServerOptimizer(descriptor.rule(), range, kernels);
    inPullOrder = values == null ? SegmentedTensor.zeros(0) : range.inPullOrder(values);
  }

  public DeltaLog deltaLog() {
    return deltaLog;
  }

  public long version() {
    return deltaLog.version();
  }

  /** The number of versions that at least one push contributed to. */
  public long updates() {
    return updates;
  }

  /** The last version at which all values, including the frozen ones, were overwritten. */
  public long assignedVersion() {
    return assignedVersion;
  }

  /**
   * Returns a view of some values, in the order of {@link ServerShardRange#inPullOrder}. It is
   * valid until the next version.
   */
  public Frame slice(long offset, long length) {
    return ServerMessageBodies.of(inPullOrder.slice(offset, length), kernels);
  }

  /**
   * Sets the values from fp32 bytes, or to zeros if there are no bytes, and clears the residual. An
   * averaging-only tensor has no values to set. The values get a new version unless they are the
   * first.
   */
  void assign(Frame bytes, long count, boolean first) {
    pullCodec.reset();
    updates = count;
    if (values == null) {
      return;
    }
    kernels.clear(values);
    ByteBuffer chunk =
        ByteBuffer.allocate((int) Math.min(bytes.size(), 1 << 16)).order(ByteOrder.LITTLE_ENDIAN);
    for (long at = 0; at < bytes.size(); at += chunk.limit()) {
      bytes.read(at, chunk.clear().limit((int) Math.min(chunk.capacity(), bytes.size() - at)));
      Tensor chunkValues = Tensor.wrap(chunk.flip(), DataType.FLOAT32);
      kernels.copy(chunkValues, values.slice(at / Float.BYTES, chunkValues.length()));
    }
    requireNonNull(optimizer).reset(values);
    if (!first) {
      deltaLog.restartAt(version() + 1);
      assignedVersion = version();
    }
  }

  /** Adds a version in which nothing changed. */
  void addEmptyVersion(byte[] summary) {
    deltaLog.add(null, values == null ? summary : NO_SUMMARY);
  }

  /** Adds a version from the mean of some pushes. Overwrites {@code mean}. */
  void update(Tensor mean, float rate, float scale, byte[] summary) {
    long step = updates++;
    if (values == null) {
      deltaLog.add(compress(mean, step), summary);
      return;
    }
    requireNonNull(optimizer).step(mean, rate, scale);
    if (alwaysPulledInFull) {
      deltaLog.restartAt(version() + 1);
    } else {
      Frame frame = compress(mean, step);
      pullCodec.decompress(frame, mean);
      deltaLog.add(frame, NO_SUMMARY);
    }
    Tensor nonFrozen = range.nonFrozen().view(values);
    kernels.sum(
        List.of(nonFrozen, range.nonFrozen().view(mean)), SumCoefficients.firstPlus(1), nonFrozen);
  }

  /**
   * The limits on pushes and rates keep a delta from overflowing the residual. The exception is
   * Adam with a tiny epsilon, so its deltas are clamped.
   */
  private Frame compress(Tensor delta, long step) {
    if (descriptor.rule().kind() == UpdateRuleSpec.Kind.ADAM) {
      kernels.saturate(delta, descriptor.rule().maxApplied());
    }
    return pullCodec.compress(delta, step, 1, 1);
  }

  /** The state of the pull codec, as live views. */
  public CheckpointWriter residual() {
    CheckpointWriter codec = new CheckpointWriter(CodecCheckpointHeader.KIND);
    pullCodec.save(codec);
    return codec;
  }

  /**
   * Replaces the state of the pull codec. Changes nothing if it throws a {@link
   * CheckpointException}.
   */
  void restoreResidual(Frame bytes) {
    try (CheckpointEntryReader in =
        CheckpointEntryReader.of(bytes, CodecCheckpointHeader.KIND, "a saved residual")) {
      pullCodec.requireCompatible(in);
      pullCodec.reset();
      pullCodec.absorb(in, 1);
    }
  }

  void save(CheckpointWriter out) {
    out.put(VERSION, version()).put(UPDATES, updates).put(ASSIGNED, assignedVersion);
    out.putAll(residual(), name -> PULLS + name);
    deltaLog.save(out);
    if (values != null) {
      requireNonNull(optimizer).save(out.put(VALUES, values));
    }
  }

  void load(CheckpointEntryReader in) {
    updates = in.number(UPDATES);
    assignedVersion = in.number(ASSIGNED);
    deltaLog.load(in, in.number(VERSION));
    // Invariant: the residual of pulls outlasts a restart.
    pullCodec.absorb(in.withPrefix(PULLS), 1);
    if (values != null) {
      in.read(VALUES, values);
      requireNonNull(optimizer).load(in);
    }
  }

  void close() {
    pullCodec.close();
  }
}
