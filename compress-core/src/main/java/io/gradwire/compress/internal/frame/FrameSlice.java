package io.gradwire.compress.internal.frame;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;

/** A range of bytes in a frame, starting at a multiple of 4. */
public record FrameSlice(PagedFrame frame, long offset, long size) {
  public static FrameSlice of(Frame frame) {
    return new FrameSlice(PagedFrame.cast(frame), 0, frame.size());
  }

  /** Views the start of the slice as a tensor. */
  public Tensor asTensor(long length, DataType type) {
    return frame.asTensor(offset, length, type);
  }

  /** The error for bytes that should encode {@code length} elements, and do not. */
  public CorruptFrameException invalidEncoding(long length) {
    return new CorruptFrameException(
        size + " bytes are not a valid encoding of " + length + " elements");
  }

  /** The last byte, or -1 if there is none. */
  public int lastByte() {
    if (size == 0) {
      return -1;
    }
    ByteBuffer one = ByteBuffer.allocate(1);
    frame.read(offset + size - 1, one);
    return Byte.toUnsignedInt(one.get(0));
  }
}
