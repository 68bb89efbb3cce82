package io.gradwire.compress.internal.codec.elementwise;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.nio.ByteBuffer;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The stateless codec that does not compress. Elements keep their tensor's type, or become fp32 if
 * they are scaled.
 */
final class RawCodec implements StatelessCodec {
  private final Kernels kernels;

  RawCodec(Kernels kernels) {
    this.kernels = kernels;
  }

  @Override
  public int blockLength() {
    return 1;
  }

  @Override
  public boolean isLossless() {
    return true;
  }

  @Override
  public long maxBytes(long length, DataType type) {
    return length * type.bytes() + (type == DataType.FLOAT32 ? 0 : 1);
  }

  /** A range of 16-bit elements ends with one more byte, which is 1 for bf16 and 0 for fp16. */
  @Override
  public long write(
      Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out, long at) {
    DataType type = scale == 1 || x.length() == 0 ? x.dataType() : DataType.FLOAT32;
    Tensor elements = out.asTensor(at, x.length(), type);
    if (scale == 1) {
      kernels.copy(x, elements);
    } else {
      kernels.sum(List.of(x), SumCoefficients.times(scale), elements);
    }
    if (type == DataType.FLOAT32 || x.length() == 0) {
      return x.length() * Float.BYTES;
    }
    long size = maxBytes(x.length(), type);
    out.write(
        at + size - 1, ByteBuffer.wrap(new byte[] {(byte) (type == DataType.BFLOAT16 ? 1 : 0)}));
    return size;
  }

  @Override
  public void validate(FrameSlice encoded, long length, boolean finite) {
    if (!isRawEncoding(encoded, length)) {
      throw encoded.invalidEncoding(length);
    }
  }

  boolean isRawEncoding(FrameSlice encoded, long length) {
    return encoded.size() == maxBytes(length, DataType.FLOAT32)
        || (length > 0
            && encoded.size() == maxBytes(length, DataType.FLOAT16)
            && encoded.lastByte() <= 1);
  }

  @Override
  public void sum(List<FrameSlice> addends, SumCoefficients coefficients, Tensor out) {
    kernels.sum(
        addends.stream().map(encoded -> view(encoded, out.length())).toList(), coefficients, out);
  }

  @Override
  public void read(FrameSlice encoded, Tensor out) {
    kernels.copy(view(encoded, out.length()), out);
  }

  Tensor view(FrameSlice encoded, long length) {
    if (encoded.size() == maxBytes(length, DataType.FLOAT32)) {
      return encoded.asTensor(length, DataType.FLOAT32);
    }
    return encoded.asTensor(length, encoded.lastByte() == 0 ? DataType.FLOAT16 : DataType.BFLOAT16);
  }
}
