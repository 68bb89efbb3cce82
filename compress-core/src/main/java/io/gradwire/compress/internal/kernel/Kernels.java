package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The passes over whole tensors from which codecs and exchanges are built. Results are
 * bit-identical for every backend and thread count, except for the two matrix products that cuBLAS
 * may compute and the payload of an encoded NaN. One thread at a time may call.
 */
public interface Kernels extends AutoCloseable {
  /** {@link #sumOfSquares} first adds the squares of this many consecutive elements. */
  int SQUARE_GROUP = 8;

  /**
   * It then adds the groups of each tile, the tiles of each block of this many elements, and the
   * blocks.
   */
  int SQUARE_BLOCK = 1 << 19;

  /** Allocates fp32 zeros in this backend's memory. Device memory is valid until {@link #close}. */
  Tensor allocate(long length);

  /** Makes later allocations use this tensor's device, if it is on one. */
  default void useDeviceOf(Tensor tensor) {}

  /**
   * Returns a tensor from {@link #allocate} as it is, or a copy if allocations have since moved to
   * another device.
   */
  default Tensor moveToCurrentDevice(Tensor own) {
    return own;
  }

  /**
   * Returns the scratch tensor if it is long enough, or else a new one with {@code spare} extra
   * elements. The scratch must come from {@link #allocate}.
   */
  default Tensor ensureLength(long length, long spare, Tensor scratch) {
    return scratch.length() < length ? allocate(length + spare) : moveToCurrentDevice(scratch);
  }

  /** The largest magnitude, which is not finite if any element is not. */
  float maxMagnitude(Tensor x);

  double sumOfSquares(Tensor x);

  /** The CRC-32C of the elements as little-endian fp32. */
  long crc32c(Tensor x);

  /**
   * Adds a gradient to the residual {@code v}, through the momentum {@code u} if there is one, and
   * in the same pass does what {@link #select} does.
   */
  void accumulateAndSelect(
      Tensor gradient,
      MomentumUpdate update,
      @Nullable Tensor u,
      Tensor v,
      int k,
      float floor,
      SparseVector out);

  /**
   * Finds the {@code k} largest magnitudes above {@code floor}, or all of them if there are fewer.
   * Ties go to the lowest index. The time is linear on any finite input.
   */
  void select(Tensor v, int k, float floor, SparseVector out);

  /**
   * Subtracts the sent entries from {@code v}, and zeroes {@code u} at the same indexes. Both must
   * be views of tensors from {@link #allocate}. Returns the largest magnitude left in v at those
   * indexes.
   */
  float subtractAndMask(SparseVector sent, Tensor v, @Nullable Tensor u);

  /** Overwrites {@code out} with the weighted sum of sparse addends, added in order. */
  void sumSparse(List<SparseVector> addends, SumCoefficients coefficients, Tensor out);

  /**
   * Overwrites {@code out}, which may be one of the addends, with their weighted sum, added in
   * order.
   */
  void sum(List<Tensor> addends, SumCoefficients coefficients, Tensor out);

  /** Adds a gradient to {@code v} as {@link #accumulateAndSelect} does, and selects nothing. */
  void accumulate(Tensor gradient, MomentumUpdate update, @Nullable Tensor u, Tensor v);

  /**
   * Measures a worker's progress, and resets its weights to near the shared ones. The backends
   * agree bit for bit only on finite input. A subnormal residual is stored as zero, because decay
   * would never get it there, and some processors are a hundred times slower on subnormals.
   *
   * <pre>
   * progress = baseline - own
   * change = progress + lead * (progress - previous)
   * previous = progress
   * residual = decay * residual
   * own = shared - keep * (residual + change)
   * baseline = own, as its type rounds it
   * </pre>
   */
  void rebase(RebaseOperands operands, RebaseRule rule);

  /**
   * Overwrites {@code out}, which may be one of the inputs, with their elementwise maximum or
   * minimum.
   */
  void maxOrMin(List<Tensor> addends, boolean largest, Tensor out);

  /** {@code left = M·right}. */
  void multiply(MatrixView m, float[] right, float[] left);

  /** {@code right = Mᵀ·left}. */
  void multiplyTransposed(MatrixView m, float[] left, float[] right);

  /** {@code M = left·rightᵀ}, or {@code M -= left·rightᵀ}. */
  void outerProduct(float[] left, float[] right, boolean subtract, MatrixView m);

  /** Copies one strided slice of a range into a contiguous tensor of the slice's length. */
  void gather(Tensor range, StridedPartition partition, Tensor slice);

  /** Copies a contiguous tensor into one strided slice of a range, and leaves the rest alone. */
  void scatter(Tensor slice, StridedPartition partition, Tensor range);

  /** Clamps magnitudes to a limit, and replaces NaN by zero. */
  void saturate(Tensor x, float limit);

  /**
   * Encodes {@code scale} times {@code x}, plus the residual if there is one, and leaves the
   * quantization error in the residual. The excess over a 16-bit format's range stays in the
   * residual; without a residual, the value becomes infinite.
   *
   * @param seed seeds the {@link SplitMixRandom} stream for stochastic rounding
   * @param out has {@link Quantizer#bytes} bytes for the length of x
   */
  void quantize(
      Tensor x,
      float scale,
      @Nullable Tensor residual,
      Quantizer quantizer,
      long seed,
      FrameSlice out);

  /**
   * Overwrites {@code out} with the weighted sum of quantized ranges of its length, added in order.
   */
  void sumQuantized(
      List<FrameSlice> addends, Quantizer quantizer, SumCoefficients coefficients, Tensor out);

  /** Whether finite elements could have produced this quantized range. */
  boolean isFinite(FrameSlice encoded, Quantizer quantizer, long length);

  /**
   * Encodes {@code x - base}, or x if there is no base. Adds the decoded delta to the base, exactly
   * as {@link #decodeDelta} does.
   *
   * @param out has {@link ActivationQuantizationFormat#bytes} bytes for the length of x
   */
  void encodeDelta(
      Tensor x, @Nullable Tensor base, ActivationQuantizationFormat code, FrameSlice out);

  /**
   * Decodes a delta of the length of {@code out}, and adds it to {@code out} or overwrites that. A
   * finite result is clamped to the range of a 16-bit type. Any bytes are a valid encoding.
   */
  void decodeDelta(FrameSlice encoded, ActivationQuantizationFormat code, boolean adds, Tensor out);

  void copy(Tensor from, Tensor to);

  default void clear(Tensor x) {
    sumSparse(List.of(), SumCoefficients.sum(0, 1), x);
  }

  @Override
  void close();
}
