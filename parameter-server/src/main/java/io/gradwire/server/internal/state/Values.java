package io.gradwire.server.internal.state;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.codec.CodecIdentity;
import io.gradwire.compress.internal.codec.FrameCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.server.internal.terms.Codecs;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Range;
import io.gradwire.server.internal.terms.Rule;
import io.gradwire.server.internal.wire.Bodies;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The values of a shard as clients see them. Each update's delta is compressed with the pull codec, and only the decoded result is added, so that the server and every client hold the same bits. The rest of the delta stays in the codec's residual. */
public final class Values {
  private static final String VALUES = "tensor/values";
  private static final String VERSION = "tensor/version";
  private static final String UPDATES = "tensor/updates";
  private static final String ASSIGNED = "tensor/assigned";
  private static final String PULLS = "pulls/";
  private static final byte[] NO_VERDICT = new byte[0];

  private final Declaration declaration;
  private final Range range;
  private final Kernels kernels;
  private final FrameCodec pulls;
  private final History history;
  private final boolean pulledWhole;

  /** Null for an averaging-only tensor, which has only its delta log. */
  private final @Nullable Tensor values;

  private final @Nullable Optimizer optimizer;
  private final Tensor inOrder;
  private long updates;
  private long assigned;

  Values(Declaration declaration, Range range, Kernels kernels, KernelChoice choice) {
    this.declaration = declaration;
    this.range = range;
    this.kernels = kernels;
    boolean replaced = declaration.isReplaced();
    pulledWhole = declaration.isPulledWhole();
    pulls = Codecs.open(declaration.pulls(), range, choice);
    history =
        new History(
            range.historyBytes(), replaced ? Long.MAX_VALUE : Float.BYTES * range.live().length());
    values = replaced ? null : SegmentedTensor.zeros(range.length());
    optimizer = replaced ? null : new Optimizer(declaration.rule(), range, kernels);
    inOrder = values == null ? SegmentedTensor.zeros(0) : range.inOrder(values);
  }

  public History history() {
    return history;
  }

  public long version() {
    return history.version();
  }

  /** The number of versions that at least one push contributed to. */
  public long updates() {
    return updates;
  }

  /** The last version at which all values, including the frozen ones, were overwritten. */
  public long assigned() {
    return assigned;
  }

  /** Returns a view of some values, in the order of {@link Range#inOrder}. It is valid until the next version. */
  public Frame slice(long offset, long length) {
    return Bodies.of(inOrder.slice(offset, length), kernels);
  }

  /** Sets the values from fp32 bytes, or to zeros if there are no bytes, and clears the residual. An averaging-only tensor has no values to set. */
  void assign(Frame bytes, long count) {
    pulls.reset();
    updates = count;
    if (values == null) {
      return;
    }
    kernels.clear(values);
    ByteBuffer piece =
        ByteBuffer.allocate((int) Math.min(bytes.size(), 1 << 16)).order(ByteOrder.LITTLE_ENDIAN);
    for (long at = 0; at < bytes.size(); at += piece.limit()) {
      bytes.read(at, piece.clear().limit((int) Math.min(piece.capacity(), bytes.size() - at)));
      Tensor some = Tensor.wrap(piece.flip(), DataType.FLOAT32);
      kernels.copy(some, values.slice(at / Float.BYTES, some.length()));
    }
    requireNonNull(optimizer).reset(values);
  }

  /** Starts a new version for the values that were just assigned. */
  void supersede() {
    if (values != null) {
      history.restartAt(version() + 1);
      assigned = version();
    }
  }

  /** Adds a version in which nothing changed. */
  void pass(byte[] verdict) {
    history.add(null, values == null ? verdict : NO_VERDICT);
  }

  /** Adds a version from the mean of some pushes. Overwrites {@code mean}. */
  void update(Tensor mean, float rate, float scale, byte[] verdict) {
    long step = updates++;
    if (values == null) {
      history.add(compress(mean, step), verdict);
      return;
    }
    requireNonNull(optimizer).step(mean, rate, scale);
    if (pulledWhole) {
      history.restartAt(version() + 1);
    } else {
      Frame frame = compress(mean, step);
      pulls.decompress(frame, mean);
      history.add(frame, NO_VERDICT);
    }
    Tensor moving = range.live().in(values);
    kernels.sum(List.of(moving, range.live().in(mean)), Weights.firstPlus(1), moving);
  }

  /** The limits on pushes and rates keep a delta from overflowing the residual. The exception is Adam with a tiny epsilon, so its deltas are clamped. */
  private Frame compress(Tensor change, long step) {
    if (declaration.rule().kind() == Rule.Kind.ADAM) {
      kernels.saturate(change, declaration.rule().maxApplied());
    }
    return pulls.compress(change, step, 1, 1);
  }

  /** The state of the pull codec, as live views. */
  public Contents residual() {
    Contents codec = new Contents(CodecIdentity.KIND);
    pulls.save(codec);
    return codec;
  }

  /** Replaces the state of the pull codec. Changes nothing if it throws a {@link CheckpointException}. */
  void restoreResidual(Frame bytes) {
    try (Checkpoint in = Checkpoint.of(bytes, CodecIdentity.KIND, "a saved residual")) {
      pulls.requireFit(in);
      pulls.reset();
      pulls.absorb(in, 1);
    }
  }

  void save(Contents out) {
    out.put(VERSION, version()).put(UPDATES, updates).put(ASSIGNED, assigned);
    out.putAll(residual(), name -> PULLS + name);
    history.save(out);
    if (values != null) {
      requireNonNull(optimizer).save(out.put(VALUES, values));
    }
  }

  void load(Checkpoint in) {
    updates = in.number(UPDATES);
    assigned = in.number(ASSIGNED);
    history.load(in, in.number(VERSION));
    // Invariant: the residual of pulls outlasts a restart.
    pulls.absorb(in.under(PULLS), 1);
    if (values != null) {
      in.read(VALUES, values);
      requireNonNull(optimizer).load(in);
    }
  }

  void close() {
    pulls.close();
  }
}
