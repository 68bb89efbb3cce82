package io.gradwire.compress.internal.codec.elementwise;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Quantizer;
import io.gradwire.compress.internal.kernel.SplitMixRandom;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The stateless codec for quantization: integer levels in blocks, or 16-bit floats. */
final class QuantizedCodec implements StatelessCodec {
  private final Kernels kernels;
  private final Quantizer quantizer;
  private final long key;

  QuantizedCodec(Kernels kernels, Quantizer quantizer, long seed) {
    this.kernels = kernels;
    this.quantizer = quantizer;
    key = SplitMixRandom.at(seed, 0);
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
  public float maxMagnitude() {
    return quantizer.format().maxMagnitude();
  }

  @Override
  public long write(
      Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out, long at) {
    FrameSlice encoded = new FrameSlice(out, at, quantizer.bytes(x.length()));
    kernels.quantize(x, scale, residual, quantizer, SplitMixRandom.at(key, counter), encoded);
    return encoded.size();
  }

  @Override
  public void validate(FrameSlice encoded, long length, boolean finite) {
    if (encoded.size() != quantizer.bytes(length)) {
      throw encoded.invalidEncoding(length);
    }
    if (finite && !kernels.isFinite(encoded, quantizer, length)) {
      throw new CorruptFrameException(
          "it holds NaN or infinity, which its sender refuses to encode");
    }
  }

  @Override
  public void sum(List<FrameSlice> addends, SumCoefficients coefficients, Tensor out) {
    kernels.sumQuantized(addends, quantizer, coefficients, out);
  }
}
