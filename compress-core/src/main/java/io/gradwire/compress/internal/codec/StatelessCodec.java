package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Encodes a range of elements independently, with no header and no state. Single collective calls
 * use it directly, and a {@link StatefulCodec} can add error feedback. One thread at a time may use
 * it. The encoding records the elements' type where that matters.
 *
 * <p>A codec implements {@link #write}, {@link #validate} and {@link #sum}, which work at any
 * aligned offset in a frame. The methods on whole frames are built on those.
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
   * Like {@link #encode}, at an offset that is a multiple of 4. The frame must have room for {@link
   * #maxBytes} of fp32. Returns the number of bytes written.
   */
  long write(
      Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out, long at);

  /**
   * Throws a {@link CorruptFrameException} unless the bytes are an encoding of {@code length}
   * elements.
   *
   * @param finite whether the sender never encodes NaN or infinity, so that those count as
   *     corruption
   */
  void validate(FrameSlice encoded, long length, boolean finite);

  /** Sums encoded ranges that have been validated. */
  void sum(List<FrameSlice> validated, SumCoefficients coefficients, Tensor out);

  /** Decodes an encoded range that has been validated. */
  default void read(FrameSlice encoded, Tensor out) {
    sum(List.of(encoded), SumCoefficients.sum(1, 1), out);
  }

  /**
   * Encodes {@code scale} times {@code x}, plus the residual if there is one, and leaves the
   * encoding error in the residual. NaN or infinity decodes to a value that is not finite. A
   * lossless codec takes only a scale of 1, and leaves the residual alone.
   *
   * @param counter seeds stochastic rounding, which depends only on this and the element's index
   */
  default void encode(
      Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out) {
    out.resizeKeepingCapacity(maxBytes(x.length(), scale == 1 ? x.dataType() : DataType.FLOAT32));
    out.truncate(write(x, scale, residual, counter, out, 0));
  }

  /**
   * Overwrites {@code out} with the weighted sum of encoded ranges of its length, added in order in
   * fp32. All are validated before {@code out} changes.
   *
   * @throws CorruptAddendException saying which addend is corrupt
   */
  default void decodeAndSum(
      List<? extends Frame> addends, SumCoefficients coefficients, Tensor out) {
    sum(validateAll(addends, out.length(), false), coefficients, out);
  }

  /**
   * Overwrites {@code out} with one encoded range of its length.
   *
   * @throws CorruptAddendException if the encoding is corrupt
   */
  default void decode(Frame encoded, Tensor out) {
    read(validateAll(List.of(encoded), out.length(), false).get(0), out);
  }

  /**
   * Validates frames that each hold one encoded range.
   *
   * @throws CorruptAddendException saying which addend is corrupt
   */
  default List<FrameSlice> validateAll(List<? extends Frame> addends, long length, boolean finite) {
    List<FrameSlice> validated = addends.stream().map(FrameSlice::of).toList();
    CorruptAddendException.checkEach(
        addends, (frame, addend) -> validate(validated.get(addend), length, finite));
    return validated;
  }
}
