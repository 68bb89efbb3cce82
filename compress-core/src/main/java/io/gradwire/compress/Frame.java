package io.gradwire.compress;

import io.gradwire.compress.internal.frame.PagedFrame;
import java.nio.ByteBuffer;

/**
 * The bytes of one compressed tensor. Other implementations than this library's are refused. A
 * frame from {@link Compressor#compress} belongs to that compressor, so copy it to keep it past the
 * next step.
 */
public interface Frame {
  /** Makes a frame from a copy of bytes that {@link #toByteArray} or {@link #read} gave. */
  static Frame of(byte[] bytes) {
    PagedFrame frame = new PagedFrame();
    frame.resize(bytes.length);
    frame.write(0, ByteBuffer.wrap(bytes));
    return frame;
  }

  /** The size in bytes, header included. */
  long size();

  /** Fills the rest of a buffer with the frame's bytes from {@code offset} on. */
  void read(long offset, ByteBuffer to);

  /**
   * Copies the frame into an array.
   *
   * @throws IllegalStateException if it is too large for one
   */
  default byte[] toByteArray() {
    if (size() > Integer.MAX_VALUE - 8) {
      throw new IllegalStateException(
          "a frame of " + size() + " bytes does not fit an array; copy it in pieces with read()");
    }
    byte[] bytes = new byte[(int) size()];
    read(0, ByteBuffer.wrap(bytes));
    return bytes;
  }
}
