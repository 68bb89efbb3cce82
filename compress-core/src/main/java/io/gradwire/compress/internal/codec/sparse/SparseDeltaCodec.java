package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecCheckpointHeader;
import io.gradwire.compress.internal.codec.CodecChunk;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.composite.SubCodec;
import io.gradwire.compress.internal.codec.state.ThresholdEstimator;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.ElementRange;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * The codec of local updates: top-k on the changes of the weights. For the compressed parts it
 * neither reads nor writes the step's tensor, which saves three passes over the model. The caller
 * adds its progress to the {@link #residual} before a step, and takes the mean, which stays sparse,
 * with {@link #subtractResult} afterwards. The other parts go through the tensor, uncompressed.
 *
 * <p>Gathered, a step is one chunk. Through owners it has a chunk for each worker, which sums the
 * addends, adds its owner residual, and sends on the largest entries at a density of their own. So
 * a worker's bytes hardly grow with the group.
 *
 * <p>Whoever sums addends first applies the {@link MedianNormBound} to them. A sender that sees its
 * own addend cut, as all do when they gather, puts the excess back into its residual. One row of an
 * embedding can put most of an honest frame into one slice, so an owner allows a slice the norm of
 * a whole frame, which is √N times the median among N slices.
 */
public final class SparseDeltaCodec extends StatefulCodec {
  private final SparseDeltaSpec spec;
  private final double bound;
  private final SubCodec exact;
  private final DeltaSelector selector;
  private final List<Chunk> sparseChunks = new ArrayList<>();
  private final SparseVector scratch = new SparseVector();

  /** Null if there are no compressed elements. */
  private final @Nullable TopKRange range;

  /** Null if the spec does not detect drift. */
  private final @Nullable WorkerDriftDetector drift;

  SparseDeltaCodec(SparseDeltaSpec spec, Layout layout, KernelChoice choice, int worldSize) {
    super(spec, layout, choice);
    this.spec = spec;

    PartView compressed = PartView.of(layout, Layout.Kind.COMPRESSED);
    selector = new DeltaSelector(kernels, spec.local(), compressed.length());
    int owners = spec.routing() == ExchangePattern.OWNERS ? worldSize : 1;
    range =
        compressed.length() == 0
            ? null
            : new TopKRange(spec.longestFrames(), kernels, feedback, compressed, owners);
    if (range != null) {
      range.slices.forEach(slice -> sparseChunks.add(new Chunk(slice)));
    }
    bound = spec.local().number("bound") * Math.sqrt(sparseChunks.size());
    List<Layout.Part> others =
        PartView.of(layout, Layout.Kind.DENSE, Layout.Kind.STATISTIC).parts();
    others.forEach(part -> feedback.ignore(part.name()));
    exact =
        SubCodec.of(
            1,
            layout,
            others,
            Layout.Part::kind,
            parts -> CodecSpec.parse("none").codec(parts, choice, worldSize));
    chunks.addAll(sparseChunks);
    chunks.addAll(exact.codec().chunks());
    keepState(new CodecCheckpointHeader(spec, layout), stepCount, feedback);
    drift =
        range != null && spec.local().detectsDrift()
            ? new WorkerDriftDetector(compressed.length(), (int) spec.local().number("window"))
            : null;
    if (drift != null) {
      keepState(drift);
    }
  }

  /** Whether this worker has found that its data differs from the group's, and so sends more. */
  public boolean hasDrifted() {
    return drift != null && drift.hasDrifted();
  }

  @Override
  public Optional<SparseDeltaCodec> sparseDeltaCodec() {
    return Optional.of(this);
  }

  @Override
  public boolean keepsResidual() {
    return true;
  }

  /** The residual of the compressed parts, end to end, on the device of {@code like}. */
  public Tensor residual(Tensor like) {
    kernels.useDeviceOf(like);
    return range == null ? SegmentedTensor.zeros(0) : range.residuals.own().residualToChange();
  }

  @Override
  public void checkGradient(Tensor gradient, StepParams params) {
    exact.codec().checkGradient(exact.parts().view(gradient), params);
  }

  @Override
  public @Nullable Frame begin(Tensor gradient, StepParams params) {
    exact.codec().begin(exact.parts().view(gradient), params);
    begun = params;
    if (range != null) {
      Tensor residual = residual(gradient);
      selector.select(
          residual,
          (int) range.entryCount(spec.densityAt(params.step(), hasDrifted())),
          params.step(),
          range.selected);
      TopKRange.clamp(range.selected, DataType.FLOAT32);
      range.section.round(range.selected);
      kernels.subtractAndMask(range.selected, residual, null);
      range.distributeEntries();
    }
    return null;
  }

  @Override
  public void beginAttempt(long step, int rank, Tensor result) {
    super.beginAttempt(step, rank, result);
    exact.codec().beginAttempt(step, rank, exact.parts().view(result));
    for (Chunk chunk : sparseChunks) {
      chunk.result = List.of();
      chunk.ownFactor = 1;
    }
  }

  @Override
  public void clearResult(Tensor result) {
    exact.codec().clearResult(exact.parts().view(result));
  }

  @Override
  public void commit() {
    for (Chunk chunk : sparseChunks) {
      if (chunk.ownFactor < 1) {
        chunk.subtract(
            chunk.ownFactor - 1,
            chunk.slice.own,
            List.of(chunk.slice.range.residuals.own().residual()));
      }
    }
    if (drift != null && range != null && begun != null) {
      drift.add(1, range.selected);
      for (Chunk chunk : sparseChunks) {
        chunk.result.forEach(addend -> drift.add(-1, chunk.inRange(1, addend)));
      }
      drift.endExchange();
    }
    super.commit();
    exact.codec().commit();
  }

  /** The compressed elements that the last step has chosen from. */
  public ElementRange resultRange() {
    return selector.rangeAt(lastAttemptStep());
  }

  /**
   * Subtracts {@code rate} times the last step's mean from each target. Call it once for a step.
   *
   * @param targets views of tensors from {@link Kernels#allocate} that hold the compressed parts
   *     end to end
   */
  public void subtractResult(float rate, List<Tensor> targets) {
    for (Chunk chunk : sparseChunks) {
      chunk.result.forEach(addend -> chunk.subtract(rate, addend, targets));
    }
  }

  @Override
  public void close() {
    exact.codec().close();
    sparseChunks.clear();
    super.close();
  }

  /** One counted section, without a header. */
  private final class Chunk implements CodecChunk {
    final TopKOwnerSlice slice;
    final ThresholdEstimator estimator = new ThresholdEstimator();

    /** The addends of this attempt's mean, each multiplied by its share of it. */
    List<SparseVector> result = List.of();

    /**
     * What the bound has left of this rank's addend in this attempt, as far as this rank can see.
     */
    float ownFactor = 1;

    Chunk(TopKOwnerSlice slice) {
      this.slice = slice;
    }

    /** A multiple of this slice's entries, with the whole range's indexes. It is reused. */
    SparseVector inRange(float factor, SparseVector entries) {
      scratch.resetForAbout(entries.size(), slice.limit);
      for (int i = 0; i < entries.size(); i++) {
        scratch.add(slice.partition.indexInRange(entries.index(i)), factor * entries.value(i));
      }
      return scratch;
    }

    /** Subtracts a multiple of this slice's entries from tensors of the whole range. */
    void subtract(float factor, SparseVector entries, List<Tensor> targets) {
      SparseVector scaled = inRange(factor, entries);
      targets.forEach(target -> kernels.subtractAndMask(scaled, target, null));
    }

    @Override
    public long maxBytes(long step) {
      return TopKOwnerSlice.maxBytes(List.of(slice), each -> each.limit);
    }

    @Override
    public void encode(PagedFrame out) {
      TopKOwnerSlice.encodeOwn(List.of(slice), out);
    }

    @Override
    public void merge(
        List<? extends Frame> addends,
        SumCoefficients coefficients,
        float mergeWeight,
        PagedFrame out) {
      Tensor total = slice.copyOfOwnerResidual();
      for (SparseVector addend : decode(addends, coefficients.scaledBy(-mergeWeight))) {
        if (!Float.isFinite(kernels.subtractAndMask(addend, total, null))) {
          kernels.saturate(total, Float.MAX_VALUE);
        }
      }
      int k =
          Math.min(
              slice.limit,
              slice.mergedEntries(spec.mergedDensityAt(attempt().step(), hasDrifted())));
      estimator.select(kernels, total, k, scratch);
      out.resizeKeepingCapacity(TopKOwnerSlice.maxBytes(List.of(slice), each -> k));
      BitWriter writer = new BitWriter(out, 0);
      slice.writeLossySum(scratch, mergeWeight, DataType.FLOAT32, writer);
      writer.finish();
      kernels.subtractAndMask(scratch, total, null);
    }

    @Override
    public void decodeAndSum(List<? extends Frame> addends, SumCoefficients coefficients) {
      result = List.copyOf(decode(addends, coefficients));
    }

    /**
     * Returns the addends, bounded and multiplied by their coefficients. The buffers are reused.
     */
    private List<SparseVector> decode(List<? extends Frame> addends, SumCoefficients coefficients) {
      TopKOwnerSlice.decode(List.of(slice), addends);
      List<SparseVector> decoded = slice.section.decoded(addends.size());
      float[] factors = MedianNormBound.factors(decoded, bound);
      for (int addend = 0; addend < decoded.size(); addend++) {
        SparseVector entries = decoded.get(addend);
        if (factors[addend] < 1 && begun != null && entries.hasEntriesOf(slice.own)) {
          ownFactor = factors[addend];
        }
        entries.scale(
            factors[addend] * (coefficients.coefficient(addend) / coefficients.divisor()));
      }
      return decoded;
    }
  }
}
