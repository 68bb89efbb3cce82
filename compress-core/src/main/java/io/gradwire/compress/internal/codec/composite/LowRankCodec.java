package io.gradwire.compress.internal.codec.composite;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.ChunkedStep;
import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.codec.GradientChecks;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.state.CodecState;
import io.gradwire.compress.internal.codec.state.RangeResiduals;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MatrixView;
import io.gradwire.compress.internal.kernel.SplitMix;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.stream.IntStream;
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
final class LowRankCodec extends StatefulCodec implements ChunkedStep {
  private static final String BASIS = "basis/";

  private final int rank;
  private final ExchangeMode routing;
  private final List<Factors> matrices = new ArrayList<>();
  private final RangeResiduals residuals;

  /**
   * This step's M. It is a separate tensor, because a failed attempt may overwrite the gradient.
   */
  private @Nullable Tensor pending;

  private boolean begun;
  private boolean hasLastQ;
  private long step;
  private Tensor merged;

  private final class Factors {
    final Layout.Part part;
    final int columns;
    final int rows;
    final float[] p;
    final float[] ownQ;
    final float[] q;
    float[] lastQ;

    /** Whether {@link #ownQ} was computed from the current {@link #p}. */
    boolean projected;

    boolean hasP;
    boolean hasQ;

    Factors(Layout.Part part) {
      this.part = part;
      columns = (int) LowRankSpec.columns(part);
      rows = (int) ((part.length() + columns - 1) / columns);
      p = new float[rank * rows];
      ownQ = new float[rank * columns];
      q = new float[ownQ.length];
      lastQ = new float[ownQ.length];
    }

    MatrixView matrixView(Tensor whole) {
      return new MatrixView(slice(whole, part), columns);
    }

    void project() {
      if (!projected) {
        kernels.multiplyTransposed(matrixView(requireNonNull(pending)), p, ownQ);
        projected = true;
      }
    }

    void requireP() {
      if (!hasP) {
        throw new IllegalStateException("the Q of " + part + " needs its P; decode that first");
      }
    }
  }

  /** Takes ownership of the kernels. All of the layout's parts must be of the compressed kind. */
  LowRankCodec(LowRankSpec spec, Layout layout, Kernels kernels) {
    super(spec, layout, kernels);
    rank = spec.rank();
    routing = spec.routing();
    merged = SegmentedTensor.zeros(0);
    layout.parts().forEach(part -> matrices.add(new Factors(part)));
    residuals = feedback.addRange(layout.parts(), false);
    keepState(feedback, new LastFactors());
  }

  private static Tensor slice(Tensor whole, Layout.Part part) {
    return whole.slice(part.offset(), part.length());
  }

  private static boolean isP(int chunk) {
    return chunk % 2 == 0;
  }

  private int length(int chunk) {
    Factors matrix = matrices.get(chunk / 2);
    return isP(chunk) ? matrix.p.length : matrix.q.length;
  }

  /** The chunks do not depend on the world size. */
  @Override
  protected ChunkedStep createChunkedStep(int worldSize) {
    return this;
  }

  @Override
  public boolean keepsResidual() {
    return true;
  }

  @Override
  public int chunkCount() {
    return 2 * matrices.size();
  }

  @Override
  public ExchangeMode routing(int chunk) {
    return routing;
  }

  @Override
  public int prerequisite(int chunk) {
    return isP(chunk) ? -1 : chunk - 1;
  }

  @Override
  public long maxBytes(int chunk, long stepNumber) {
    return (long) Float.BYTES * length(chunk);
  }

  /**
   * Bounds the growth: a product with unit vectors is at most sqrt(longer side) times the largest
   * element, and an element of P·Qᵀ is the sum of {@code rank} such products.
   */
  @Override
  public void checkGradient(Tensor gradient, StepParams params) {
    begun = false;
    kernels.useDeviceOf(gradient);
    residuals.own().moveToCurrentDevice();
    Tensor sum =
        pending == null ? kernels.allocate(layout.length()) : kernels.moveToCurrentDevice(pending);
    pending = sum;
    kernels.sum(
        List.of(residuals.own().residual(), gradient),
        SumCoefficients.firstPlus(params.scale()),
        sum);
    for (Factors matrix : matrices) {
      double growth = 4 * rank * Math.sqrt(Math.max(matrix.rows, matrix.columns));
      if (!(growth * kernels.maxMagnitude(slice(sum, matrix.part)) < Float.MAX_VALUE)) {
        throw GradientChecks.overflow(GradientChecks.requireFinite(kernels.maxMagnitude(gradient)));
      }
    }
  }

  @Override
  public @Nullable Frame begin(Tensor gradient, StepParams params) {
    checkGradient(gradient, params);
    matrices.forEach(matrix -> matrix.projected = false);
    begun = true;
    step = params.step();
    return null;
  }

  @Override
  public void encode(int chunk, PagedFrame out) {
    if (!begun) {
      throw new IllegalStateException("there is no gradient to encode; begin a step first");
    }
    Factors matrix = matrices.get(chunk / 2);
    if (isP(chunk)) {
      // ownQ and p are free as scratch until P is decoded, which needs this encoding first.
      float[] basis = matrix.ownQ;
      System.arraycopy(matrix.lastQ, 0, basis, 0, basis.length);
      GramSchmidt.orthonormalizeWithRandomFill(
          basis, matrix.columns, SplitMix.at(matrix.part.name().hashCode(), step));
      kernels.multiply(matrix.matrixView(requireNonNull(pending)), basis, matrix.p);
      matrix.hasP = false;
      matrix.projected = false;
      write(Tensor.wrap(matrix.p), out);
    } else {
      matrix.requireP();
      matrix.project();
      write(Tensor.wrap(matrix.ownQ), out);
    }
  }

  private void write(Tensor factor, PagedFrame out) {
    out.resizeKeepingCapacity(Float.BYTES * factor.length());
    kernels.copy(factor, out.asTensor(0, factor.length(), DataType.FLOAT32));
  }

  @Override
  public void beginAttempt(long stepNumber, int ownRank, DataType type) {
    matrices.forEach(matrix -> matrix.hasQ = false);
  }

  @Override
  public void merge(
      int chunk,
      List<? extends Frame> addends,
      SumCoefficients coefficients,
      float mergeWeight,
      PagedFrame out) {
    if (merged.length() < length(chunk)) {
      merged = SegmentedTensor.zeros(length(chunk));
    }
    Tensor total = merged.slice(0, length(chunk));
    sum(addends, coefficients, total);
    write(total, out);
  }

  @Override
  public void decodeAndSum(
      int chunk, List<? extends Frame> addends, SumCoefficients coefficients, Tensor out) {
    Factors matrix = matrices.get(chunk / 2);
    if (isP(chunk)) {
      sum(addends, coefficients, Tensor.wrap(matrix.p));
      GramSchmidt.orthonormalize(matrix.p, matrix.rows);
      matrix.hasP = true;
      matrix.projected = false;
    } else {
      matrix.requireP();
      sum(addends, coefficients, Tensor.wrap(matrix.q));
      matrix.hasQ = true;
      kernels.outerProduct(matrix.p, matrix.q, false, matrix.matrixView(out));
    }
  }

  /** Clamps the sum to a limit that keeps P·Qᵀ finite. Valid input never reaches the limit. */
  private void sum(List<? extends Frame> addends, SumCoefficients coefficients, Tensor out) {
    List<Tensor> views = new ArrayList<>();
    CorruptAddendException.checkEach(
        addends,
        (frame, addend) -> {
          if (frame.size() != Float.BYTES * out.length()) {
            throw new CorruptFrameException(
                String.format(
                    Locale.ROOT,
                    "%d bytes are not a factor of %d elements",
                    frame.size(),
                    out.length()));
          }
          views.add(frame.asTensor(0, out.length(), DataType.FLOAT32));
          if (!Float.isFinite(kernels.maxMagnitude(views.get(addend)))) {
            throw new CorruptFrameException(
                "the factor holds NaN or infinity, which no compressor sends");
          }
        });
    kernels.sum(views, coefficients, out);
    kernels.saturate(out, Float.MAX_VALUE / (2 * rank));
  }

  @Override
  public void commit() {
    for (Factors matrix : matrices) {
      if (matrix.hasQ) {
        System.arraycopy(matrix.q, 0, matrix.lastQ, 0, matrix.q.length);
        hasLastQ = true;
        if (begun) {
          matrix.project();
          kernels.outerProduct(
              matrix.p, matrix.ownQ, true, matrix.matrixView(requireNonNull(pending)));
        }
      }
      matrix.hasP = false;
      matrix.hasQ = false;
    }
    if (begun) {
      pending = residuals.own().swap(requireNonNull(pending));
    }
    begun = false;
  }

  /**
   * The last Q of each matrix. The factors of two ranks cannot be added, so saved ones are loaded
   * only while this codec has none.
   */
  private final class LastFactors implements CodecState {
    @Override
    public void save(CheckpointWriter out) {
      matrices.forEach(matrix -> out.put(BASIS + matrix.part.name(), Tensor.wrap(matrix.lastQ)));
    }

    @Override
    public long maxStateBytes() {
      return matrices.stream()
          .mapToLong(
              matrix ->
                  CheckpointWriter.entryBytes(
                      BASIS + matrix.part.name(), (long) Float.BYTES * matrix.q.length))
          .sum();
    }

    @Override
    public Runnable prepareAbsorb(CheckpointEntryReader in, float scale) {
      List<float[]> factors = new ArrayList<>();
      for (Factors matrix : matrices) {
        String name = BASIS + matrix.part.name();
        float[] saved = new float[matrix.lastQ.length];
        in.read(name, Tensor.wrap(saved));
        if (!Float.isFinite(kernels.maxMagnitude(Tensor.wrap(saved)))) {
          throw in.error(
              String.format(
                  Locale.ROOT,
                  "the entry \"%s\" holds NaN or infinity; use another checkpoint, or start without"
                      + " it",
                  name));
        }
        factors.add(saved);
      }
      return () -> {
        if (!hasLastQ) {
          setLastQ(factors, true);
        }
      };
    }

    @Override
    public Runnable reset() {
      List<float[]> old = matrices.stream().map(matrix -> matrix.lastQ).toList();
      boolean hadLastQ = hasLastQ;
      setLastQ(old.stream().map(q -> new float[q.length]).toList(), false);
      begun = false;
      return () -> setLastQ(old, hadLastQ);
    }

    private void setLastQ(List<float[]> factors, boolean present) {
      IntStream.range(0, matrices.size()).forEach(i -> matrices.get(i).lastQ = factors.get(i));
      hasLastQ = present;
    }
  }
}
