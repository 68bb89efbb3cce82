package io.gradwire.compress.internal.codec.composite;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.CodecChunk;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.GradientChecks;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.state.ErrorFeedback;
import io.gradwire.compress.internal.codec.state.RangeResiduals;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.MatrixView;
import io.gradwire.compress.internal.kernel.SplitMixRandom;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * PowerSGD (Vogels et al., 2019) on the matrices of a layout. Chunk 2i is the factor P of matrix i,
 * and chunk 2i+1 its factor Q, each as fp32 vectors stored end to end.
 *
 * <pre>
 * M = g + e;  P = orthonormal(mean(M·orthonormal(last Q)));  Q = mean(Mᵀ·P)
 * out = P·Qᵀ;  e = M − P·(Mᵀ·P)ᵀ
 * </pre>
 *
 * The error e uses this rank's own Mᵀ·P, so it is correct even if the last Q differs between ranks,
 * as it does on a joiner.
 */
final class LowRankCodec extends StatefulCodec {
  private static final String BASIS = "basis/";

  private final int rank;
  private final List<Matrix> matrices = new ArrayList<>();
  private final RangeResiduals residuals;
  private final LastFactors lastFactors = new LastFactors();

  /**
   * This step's M. It is a separate tensor, because a failed attempt may overwrite the gradient.
   */
  private Tensor pending = SegmentedTensor.zeros(0);

  /** All of the layout's parts must be of the compressed kind. */
  LowRankCodec(LowRankSpec spec, Layout layout, KernelChoice choice) {
    super(spec, layout, choice);
    rank = spec.rank();
    for (Layout.Part part : layout.parts()) {
      Matrix matrix = new Matrix(matrices.size(), part);
      matrices.add(matrix);
      chunks.add(new Factor(matrix, true));
      chunks.add(new Factor(matrix, false));
    }
    residuals = feedback.addRange(new PartView(layout.parts()));
    lastFactors.reset();
    keepState(feedback, lastFactors);
  }

  @Override
  public boolean keepsResidual() {
    return true;
  }

  /**
   * Bounds the growth: a product with unit vectors is at most sqrt(longer side) times the largest
   * element, and an element of P·Qᵀ is the sum of {@code rank} such products.
   */
  @Override
  public void checkGradient(Tensor gradient, StepParams params) {
    begun = null;
    kernels.useDeviceOf(gradient);
    residuals.own().moveToCurrentDevice();
    pending = kernels.ensureLength(layout.length(), 0, pending);
    kernels.sum(
        List.of(residuals.own().residual(), gradient),
        SumCoefficients.firstPlus(params.scale()),
        pending);
    for (Matrix matrix : matrices) {
      double growth = 4 * rank * Math.sqrt(Math.max(matrix.rows, matrix.columns));
      if (!(growth * kernels.maxMagnitude(matrix.in(pending).elements()) < Float.MAX_VALUE)) {
        throw GradientChecks.overflow(GradientChecks.requireFinite(kernels.maxMagnitude(gradient)));
      }
    }
  }

  @Override
  public @Nullable Frame begin(Tensor gradient, StepParams params) {
    checkGradient(gradient, params);
    matrices.forEach(matrix -> matrix.projected = false);
    begun = params;
    return null;
  }

  @Override
  public void beginAttempt(long step, int ownRank, Tensor result) {
    super.beginAttempt(step, ownRank, result);
    matrices.forEach(matrix -> matrix.hasQ = false);
  }

  @Override
  public void commit() {
    matrices.forEach(Matrix::commit);
    if (begun != null) {
      pending = residuals.own().swap(pending);
    }
    super.commit();
  }

  /** One part, seen as a matrix, with its factors in this step. */
  private final class Matrix {
    final int index;
    final Layout.Part part;
    final int columns;
    final int rows;
    final float[] p;
    final float[] ownQ;
    final float[] q;

    /** Whether {@link #ownQ} was computed from the current {@link #p}. */
    boolean projected;

    boolean hasP;
    boolean hasQ;

    Matrix(int index, Layout.Part part) {
      this.index = index;
      this.part = part;
      columns = (int) LowRankSpec.columns(part);
      rows = (int) ((part.length() + columns - 1) / columns);
      p = new float[rank * rows];
      ownQ = new float[rank * columns];
      q = new float[ownQ.length];
    }

    MatrixView in(Tensor whole) {
      return new MatrixView(whole.slice(part.offset(), part.length()), columns);
    }

    /** Uses ownQ and p as scratch, which are free until P is decoded. */
    float[] computeOwnP(long step) {
      System.arraycopy(lastFactors.get(index), 0, ownQ, 0, ownQ.length);
      long seed = SplitMixRandom.at(part.name().hashCode(), step);
      GramSchmidt.orthonormalizeWithRandomFill(ownQ, columns, seed);
      kernels.multiply(in(pending), ownQ, p);
      hasP = false;
      projected = false;
      return p;
    }

    float[] computeOwnQ() {
      requireP();
      if (!projected) {
        kernels.multiplyTransposed(in(pending), p, ownQ);
        projected = true;
      }
      return ownQ;
    }

    void requireP() {
      if (!hasP) {
        throw new IllegalStateException("the Q of " + part + " needs its P; decode that first");
      }
    }

    void commit() {
      if (hasQ) {
        System.arraycopy(q, 0, lastFactors.get(index), 0, q.length);
        lastFactors.markUsed();
        if (begun != null) {
          kernels.outerProduct(p, computeOwnQ(), true, in(pending));
        }
      }
      hasP = false;
      hasQ = false;
    }
  }

  /** The chunk that carries a matrix's P or its Q. */
  private final class Factor implements CodecChunk {
    private final Matrix matrix;
    private final boolean isP;
    private final int length;

    Factor(Matrix matrix, boolean isP) {
      this.matrix = matrix;
      this.isP = isP;
      length = isP ? matrix.p.length : matrix.q.length;
    }

    @Override
    public boolean needsPrevious() {
      return !isP;
    }

    @Override
    public long maxBytes(long step) {
      return (long) Float.BYTES * length;
    }

    private Tensor elementsOf(PagedFrame out) {
      out.resizeKeepingCapacity(maxBytes(0));
      return out.asTensor(0, length, DataType.FLOAT32);
    }

    @Override
    public void encode(PagedFrame out) {
      long step = requireBegun().step();
      kernels.copy(
          Tensor.wrap(isP ? matrix.computeOwnP(step) : matrix.computeOwnQ()), elementsOf(out));
    }

    @Override
    public void merge(
        List<? extends Frame> addends,
        SumCoefficients coefficients,
        float mergeWeight,
        PagedFrame out) {
      sum(addends, coefficients, elementsOf(out));
    }

    @Override
    public void decodeAndSum(List<? extends Frame> addends, SumCoefficients coefficients) {
      if (isP) {
        sum(addends, coefficients, Tensor.wrap(matrix.p));
        GramSchmidt.orthonormalize(matrix.p, matrix.rows);
        matrix.hasP = true;
        matrix.projected = false;
      } else {
        matrix.requireP();
        sum(addends, coefficients, Tensor.wrap(matrix.q));
        matrix.hasQ = true;
        kernels.outerProduct(matrix.p, matrix.q, false, matrix.in(attempt().result()));
      }
    }

    /** Clamps the sum to a limit that keeps P·Qᵀ finite. Valid input never reaches the limit. */
    private void sum(List<? extends Frame> addends, SumCoefficients coefficients, Tensor out) {
      List<Tensor> factors = new ArrayList<>();
      CorruptAddendException.checkEach(addends, (frame, addend) -> factors.add(parse(frame)));
      kernels.sum(factors, coefficients, out);
      kernels.saturate(out, Float.MAX_VALUE / (2 * rank));
    }

    private Tensor parse(PagedFrame frame) {
      if (frame.size() != maxBytes(0)) {
        throw new CorruptFrameException(
            frame.size() + " bytes are not a factor of " + length + " elements");
      }
      Tensor factor = frame.asTensor(0, length, DataType.FLOAT32);
      if (!Float.isFinite(kernels.maxMagnitude(factor))) {
        throw new CorruptFrameException(
            "the factor holds NaN or infinity, which no compressor sends");
      }
      return factor;
    }
  }

  /** The last Q of each matrix. */
  private final class LastFactors extends NonAdditiveState<float[]> {
    LastFactors() {
      super(layout.parts());
    }

    @Override
    float[] create(Layout.Part part) {
      return new float[rank * (int) LowRankSpec.columns(part)];
    }

    @Override
    float[] load(Layout.Part part, CheckpointEntryReader in) {
      float[] saved = create(part);
      in.read(BASIS + part.name(), Tensor.wrap(saved));
      ErrorFeedback.requireFinite(
          in, BASIS + part.name(), kernels.maxMagnitude(Tensor.wrap(saved)));
      return saved;
    }

    @Override
    public void save(CheckpointWriter out) {
      matrices.forEach(m -> out.put(BASIS + m.part.name(), Tensor.wrap(get(m.index))));
    }

    @Override
    public long maxStateBytes() {
      return matrices.stream()
          .mapToLong(m -> CheckpointWriter.entryBytes(BASIS + m.part.name(), 4L * m.q.length))
          .sum();
    }

    /** Also drops a step that has begun, because its M includes the old residual. */
    @Override
    public Runnable reset() {
      begun = null;
      return super.reset();
    }
  }
}
