package io.gradwire.training.internal.local;

import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.sparse.SparseDeltaCodec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.internal.call.FlushRounds;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The outer optimizer of local updates. It holds the weights w that all workers share, and applies
 * each round to them:
 *
 * <pre>
 * w -= outer(mean of what the workers have sent)
 * </pre>
 *
 * It never touches a worker's own weights, which are {@link LocalProgress}'s job, and so can run in
 * the background during the next steps. One thread at a time may call either class.
 */
public final class OuterOptimizer {

  private static final String WEIGHTS = "model/shared";
  private static final String VELOCITY = "model/outer";

  final LocalSgdParts parts;
  final Tensor shared;

  /** The worker's weights after its last exchange. A flush uses it for the tensor of its rounds. */
  final Tensor baseline;

  /**
   * The tensor that goes through the reducer: this worker's progress before a round, and the
   * workers' mean after it. The codec ignores its sparse parts, so those only borrow the baseline's
   * memory.
   */
  final Tensor change;

  /** The outer step's momentum buffer. It is empty without momentum. */
  private final Tensor velocity;

  final Kernels kernels;
  final StatefulCodec codec;
  private final LocalSgdSettings settings;
  private final float momentum;

  /**
   * Allocates the shared state, as zeros.
   *
   * @param codec the codec of the reducer of {@link LocalSgdParts#layout}
   * @param kernels they must not be shared with another thread
   * @param like the arrays are allocated on the device of this tensor
   */
  public OuterOptimizer(
      LocalSgdSettings settings,
      LocalSgdParts parts,
      StatefulCodec codec,
      Kernels kernels,
      Tensor like) {
    this.parts = parts;
    this.codec = codec;
    this.kernels = kernels;
    this.settings = settings;
    momentum = (float) settings.spec().momentum();
    long length = parts.layout().length();
    kernels.useDeviceOf(like);
    shared = kernels.allocate(length);
    baseline = kernels.allocate(length);
    velocity = kernels.allocate(momentum > 0 ? length : 0);
    change = allocateChange(settings.spec());
  }

  private Tensor allocateChange(LocalSgdSpec spec) {
    List<Layout.Part> all = parts.layout().parts();
    Tensor own =
        kernels.allocate(
            all.stream().filter(part -> !spec.isSparse(part)).mapToLong(Layout.Part::length).sum());
    if (own.length() == shared.length()) {
      return own;
    }
    List<Tensor> views = new ArrayList<>();
    long used = 0;
    for (Layout.Part part : all) {
      views.add(
          spec.isSparse(part)
              ? baseline.slice(part.offset(), part.length())
              : own.slice(used, part.length()));
      used += spec.isSparse(part) ? 0 : part.length();
    }
    return Tensor.concat(views);
  }

  /** Initializes the shared weights from a worker's. All workers must pass the same weights. */
  public void startFrom(Tensor workerWeights) {
    kernels.copy(parts.unfrozen.view(workerWeights), shared);
    kernels.clear(velocity);
  }

  public long checksum() {
    return kernels.crc32c(shared);
  }

  /** Applies the outer step to the mean of a round. */
  public void apply(Round round) {
    if (round.contributors().isEmpty()) {
      return;
    }
    float step = (float) settings.rate(round.contributors().size(), codec.lastAttemptStep());
    for (LocalSgdParts.Group group : parts.groups) {
      Tensor weights = group.parts().view(shared);
      Tensor buffer = momentum > 0 ? group.parts().view(velocity) : null;
      switch (group.route()) {
        case SPARSE -> applySparse(step, weights, buffer);
        case RULE, WHOLE ->
            kernels.accumulate(
                group.parts().view(change),
                new MomentumUpdate(-step, momentum, true),
                buffer,
                weights);
        case STATISTIC ->
            kernels.accumulate(
                group.parts().view(change), new MomentumUpdate(-1, 0, false), null, weights);
      }
    }
  }

  /** Nesterov's step is w += g + m·(u + g). So g goes into both, and a step without g follows. */
  private void applySparse(float step, Tensor weights, @Nullable Tensor buffer) {
    SparseDeltaCodec sparse = codec.sparseDeltaCodec().orElseThrow();
    sparse.subtractResult(step, buffer == null ? List.of(weights) : List.of(weights, buffer));
    if (buffer != null) {
      Tensor due = sparse.resultRange().in(buffer);
      kernels.accumulate(
          due, new MomentumUpdate(0, momentum, true), due, sparse.resultRange().in(weights));
    }
  }

  /** Applies the mean that a round of a flush has left in the baseline, without an outer step. */
  public void applyFlush(FlushRounds.Slice slice) {
    Tensor target = slice.viewIn(shared);
    kernels.sum(List.of(target, slice.viewIn(baseline)), SumCoefficients.firstPlus(-1), target);
  }

  /** Adds live views of the shared weights and the outer momentum. */
  public void save(CheckpointWriter out) {
    out.put(WEIGHTS, shared);
    if (velocity.length() > 0) {
      out.put(VELOCITY, velocity);
    }
  }

  /** Whether a checkpoint has what {@link #save} adds. */
  public static boolean isIn(CheckpointEntryReader in) {
    return in.has(WEIGHTS);
  }

  /** Throws a {@link CheckpointException} unless {@link #load} would work. */
  public void requireCompatible(CheckpointEntryReader in) {
    requireFits(in, WEIGHTS);
    if (velocity.length() > 0 && in.has(VELOCITY)) {
      requireFits(in, VELOCITY);
    }
  }

  /** The first release saved the frozen parts too. */
  private boolean hasFrozenParts(CheckpointEntryReader in, String name) {
    return in.length(name, DataType.FLOAT32) == shared.length() + parts.frozen.length();
  }

  private void requireFits(CheckpointEntryReader in, String name) {
    if (!hasFrozenParts(in, name)) {
      in.requireTensor(name, shared);
    }
  }

  /**
   * Loads the shared weights and the outer momentum. Momentum that was not saved starts from zero.
   */
  public void load(CheckpointEntryReader in) {
    requireCompatible(in);
    read(in, WEIGHTS, shared);
    if (velocity.length() > 0 && in.has(VELOCITY)) {
      read(in, VELOCITY, velocity);
    } else {
      kernels.clear(velocity);
    }
  }

  private void read(CheckpointEntryReader in, String name, Tensor to) {
    boolean skipsFrozen = hasFrozenParts(in, name);
    parts.unfrozen.forEach(
        (part, at) -> in.read(name, skipsFrozen ? part.offset() : at, to.slice(at, part.length())));
  }

  /** A view of all that {@link #save} adds, for sending to a worker that lacks it. */
  public Tensor state() {
    return Tensor.concat(List.of(shared, velocity));
  }
}
