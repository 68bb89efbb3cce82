package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.frame.Span;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Quantizer;
import io.gradwire.compress.internal.kernel.SplitMix;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The stateless codec for quantization: integer levels in blocks, or 16-bit floats. */
final class QuantizedRuns extends Runs {
  private final Kernels kernels;
  private final Quantizer quantizer;
  private final long key;

  QuantizedRuns(Kernels kernels, Quantizer quantizer, long seed) {
    this.kernels = kernels;
    this.quantizer = quantizer;
    key = SplitMix.at(seed, 0);
  }

  @Override
  public int blockLength() {
    return quantizer.format().hasBlocks() ? quantizer.block() : 1;
  }

  @Override
  public boolean isLossless() {
    return false;
  }

  @Override
  public long maxBytes(long length, DataType type) {
    return quantizer.bytes(length);
  }

  @Override
  public float largest() {
    return quantizer.format().largest();
  }

  @Override
  long write(
      Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out, long at) {
    Span run = new Span(out, at, quantizer.bytes(x.length()));
    kernels.quantize(x, scale, residual, quantizer, SplitMix.at(key, counter), run);
    return run.size();
  }

  @Override
  void check(Span run, long length, boolean finite) {
    if (run.size() != quantizer.bytes(length)) {
      throw notARun(run, length);
    }
    if (finite && !kernels.isFinite(run, quantizer, length)) {
      throw new CorruptFrameException(
          "it holds NaN or infinity, which its sender refuses to encode");
    }
  }

  @Override
  void sum(List<Span> runs, Weights weights, Tensor out) {
    kernels.sumQuantized(runs, quantizer, weights, out);
  }
}
