package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * The base class of the stateless codecs. It works at any aligned offset in a frame, and separates
 * validation from decoding.
 */
abstract class AbstractStatelessCodec implements StatelessCodec {
  /**
   * Like {@link #encode}, at an offset that is a multiple of 4. The frame must have room for {@link
   * #maxBytes} of fp32. Returns the number of bytes written.
   */
  abstract long write(
      Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out, long at);

  /**
   * Throws a {@link CorruptFrameException} unless the bytes are an encoding of {@code length}
   * elements.
   *
   * @param finite whether the sender never encodes NaN or infinity, so that those count as
   *     corruption
   */
  abstract void validate(FrameSlice encoded, long length, boolean finite);

  /** Sums encoded ranges that have been validated. */
  abstract void sum(List<FrameSlice> validated, SumCoefficients coefficients, Tensor out);

  /** Decodes an encoded range that has been validated. */
  void read(FrameSlice encoded, Tensor out) {
    sum(List.of(encoded), SumCoefficients.sum(1, 1), out);
  }

  @Override
  public final void encode(
      Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out) {
    out.resizeKeepingCapacity(maxBytes(x.length(), scale == 1 ? x.dataType() : DataType.FLOAT32));
    out.truncate(write(x, scale, residual, counter, out, 0));
  }

  @Override
  public final void decodeAndSum(
      List<? extends Frame> addends, SumCoefficients coefficients, Tensor out) {
    sum(validateAll(addends, out.length(), false), coefficients, out);
  }

  @Override
  public final void decode(Frame encoded, Tensor out) {
    read(validateAll(List.of(encoded), out.length(), false).get(0), out);
  }

  /**
   * Validates frames that each hold one encoded range. Throws a {@link CorruptAddendException} for
   * a corrupt one.
   */
  final List<FrameSlice> validateAll(List<? extends Frame> addends, long length, boolean finite) {
    List<FrameSlice> validated = new ArrayList<>(addends.size());
    CorruptAddendException.checkEach(
        addends,
        (frame, addend) -> {
          FrameSlice encoded = FrameSlice.of(frame);
          validate(encoded, length, finite);
          validated.add(encoded);
        });
    return validated;
  }

  static CorruptFrameException invalidEncoding(FrameSlice encoded, long length) {
    return new CorruptFrameException(
        String.format(
            Locale.ROOT,
            "%d bytes are not a valid encoding of %d elements",
            encoded.size(),
            length));
  }
}
