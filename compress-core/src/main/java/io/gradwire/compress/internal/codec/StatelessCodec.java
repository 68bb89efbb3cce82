package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Encodes a range of elements independently, with no header and no state. Single collective calls
 * use it directly, and {@link ElementwiseCompressor} adds error feedback. One thread at a time may
 * use it. The encoding records the elements' type where that matters.
 */
public interface StatelessCodec {
  /**
   * Ranges that start at multiples of this length encode exactly as they would within the whole
   * tensor.
   */
  int blockLength();

  /** Whether decoding restores every bit. */
  boolean isLossless();

  /** The largest magnitude that the encoding can represent. */
  default float maxMagnitude() {
    return Float.MAX_VALUE;
  }

  /** The maximum number of bytes that {@link #encode} writes for this length and type. */
  long maxBytes(long length, DataType type);

  /**
   * Encodes {@code scale} times {@code x}, plus the residual if there is one, and leaves the
   * encoding error in the residual. NaN or infinity decodes to a value that is not finite. A
   * lossless codec takes only a scale of 1, and leaves the residual alone.
   *
   * @param counter seeds stochastic rounding, which depends only on this and the element's index
   */
  void encode(Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out);

  /**
   * Overwrites {@code out} with the weighted sum of encoded ranges of its length, added in order in
   * fp32. All are validated before {@code out} changes.
   *
   * @throws CorruptAddendException saying which addend is corrupt
   */
  void decodeAndSum(List<? extends Frame> addends, SumCoefficients coefficients, Tensor out);

  /**
   * Overwrites {@code out} with one encoded range of its length.
   *
   * @throws CorruptAddendException if the encoding is corrupt
   */
  void decode(Frame encoded, Tensor out);
}
