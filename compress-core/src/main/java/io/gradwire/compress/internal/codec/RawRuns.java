package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Runs as they are, each in the type of its tensor. */
final class RawRuns implements RunCodec {
  private final Kernels kernels;

  RawRuns(Kernels kernels) {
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

  /** A run of 16-bit elements ends with one more byte, which is 1 for bf16 and 0 for fp16. */
  @Override
  public void encode(
      Tensor x, float scale, @Nullable Tensor residual, long counter, PagedFrame out) {
    DataType type = x.dataType();
    out.resizeKeepingRoom(maxBytes(x.length(), type));
    kernels.copy(x, out.asTensor(0, x.length(), type));
    if (type != DataType.FLOAT32) {
      out.write(
          out.size() - 1, ByteBuffer.wrap(new byte[] {(byte) (type == DataType.BFLOAT16 ? 1 : 0)}));
    }
  }

  @Override
  public void decodeAndSum(List<? extends Frame> terms, Weights weights, Tensor out) {
    List<Tensor> views = new ArrayList<>(terms.size());
    for (Frame term : terms) {
      views.add(view(term, out.length(), views.size()));
    }
    kernels.sum(views, weights, out);
  }

  @Override
  public void decode(Frame run, Tensor out) {
    kernels.copy(view(run, out.length(), 0), out);
  }

  private Tensor view(Frame run, long length, int term) {
    DataType type = DataType.FLOAT32;
    byte[] brain = {0};
    if (run.size() == maxBytes(length, DataType.FLOAT16)) {
      run.read(run.size() - 1, ByteBuffer.wrap(brain));
      type = brain[0] == 0 ? DataType.FLOAT16 : DataType.BFLOAT16;
    }
    if (run.size() != maxBytes(length, type) || (brain[0] & ~1) != 0) {
      throw new CorruptTermException(
          term,
          new CorruptFrameException(
              "%d bytes are not a run of %d elements".formatted(run.size(), length)));
    }
    return PagedFrame.cast(run).asTensor(0, length, type);
  }
}
