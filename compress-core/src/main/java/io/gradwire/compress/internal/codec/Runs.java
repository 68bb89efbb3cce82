package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.frame.Span;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/** The base class of the stateless codecs. It works at any aligned offset in a frame, and separates validation from decoding. */
abstract class Runs implements RunCodec {
  /** Like {@link #encode}, at an offset that is a multiple of 4. The frame must have room for {@link #maxBytes} of fp32. Returns the number of bytes written. */
  abstract long write(
      Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out, long at);

  /**
   * Throws a {@link CorruptFrameException} unless the bytes are an encoding of {@code length} elements.
   *
   * @param finite whether the sender never encodes NaN or infinity, so that those count as corruption
   */
  abstract void check(Span run, long length, boolean finite);

  /** Sums encoded ranges that have been validated. */
  abstract void sum(List<Span> runs, Weights weights, Tensor out);

  /** Decodes an encoded range that has been validated. */
  void read(Span run, Tensor out) {
    sum(List.of(run), Weights.sum(1, 1), out);
  }

  @Override
  public final void encode(
      Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out) {
    out.resizeKeepingRoom(maxBytes(x.length(), scale == 1 ? x.dataType() : DataType.FLOAT32));
    out.truncate(write(x, scale, residual, counter, out, 0));
  }

  @Override
  public final void decodeAndSum(List<? extends Frame> terms, Weights weights, Tensor out) {
    sum(checked(terms, out.length(), false), weights, out);
  }

  @Override
  public final void decode(Frame run, Tensor out) {
    read(checked(List.of(run), out.length(), false).get(0), out);
  }

  /** Validates frames that each hold one encoded range. Throws a {@link CorruptTermException} for a corrupt one. */
  final List<Span> checked(List<? extends Frame> terms, long length, boolean finite) {
    List<Span> runs = new ArrayList<>(terms.size());
    CorruptTermException.checkEach(
        terms,
        (frame, term) -> {
          Span run = Span.of(frame);
          check(run, length, finite);
          runs.add(run);
        });
    return runs;
  }

  static CorruptFrameException notARun(Span run, long length) {
    return new CorruptFrameException(
        String.format(Locale.ROOT, "%d bytes are not a valid encoding of %d elements", run.size(), length));
  }
}
