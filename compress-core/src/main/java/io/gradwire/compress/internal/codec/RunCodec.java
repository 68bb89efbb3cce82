package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Encodes any run of elements by itself, with no header and no state. One thread at a time may use
 * it. A run says what type its elements had, where that matters.
 */
public interface RunCodec {
  /** Runs of a tensor that start at multiples of this encode as the whole tensor would. */
  int blockLength();

  /** Whether decoding gives back every bit. */
  boolean isLossless();

  /** The largest magnitude that a run can hold. */
  default float largest() {
    return Float.MAX_VALUE;
  }

  /** The most bytes that {@link #encode} writes for so many elements of a type. */
  long maxBytes(long length, DataType type);

  /**
   * Encodes {@code scale} times {@code x}, plus the residual if there is one, and leaves in the
   * residual what the encoding dropped. NaN or infinity decodes to something that is not finite. A
   * lossless codec takes only a scale of 1, and leaves the residual alone.
   *
   * @param counter with an element's index in the run, all that stochastic rounding depends on
   */
  void encode(Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out);

  /**
   * Overwrites {@code out} with the weighted sum of runs of its length, in fp32 and in their order.
   * All are checked before {@code out} changes.
   *
   * @throws CorruptTermException saying which run is bad
   */
  void decodeAndSum(List<? extends Frame> terms, Weights weights, Tensor out);

  /**
   * Overwrites {@code out} with one run of its length.
   *
   * @throws CorruptTermException if it is bad
   */
  void decode(Frame run, Tensor out);
}
