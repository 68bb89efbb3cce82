package io.gradwire.compress;

import io.gradwire.compress.internal.frame.PagedFrame;
import java.nio.ByteBuffer;

/**
 * The bytes of one compressed tensor. Do not implement this interface: gradwire accepts only its
 * own frames. A frame from {@link Compressor#compress} belongs to that compressor, so copy it to
 * keep it past the next step.
 */
public interface Frame {
  /**
   * Creates a frame from bytes obtained with {@link #toByteArray} or {@link #read}, and copies
   * them.
   */
  static Frame of(byte[] bytes) {
    PagedFrame frame = new PagedFrame();
    frame.resize(bytes.length);
    frame.write(0, ByteBuffer.wrap(bytes));
    return frame;
  }

  /** The size in bytes, header included. */
  long size();

  /** Fills the buffer's remaining space with the frame's bytes, starting at {@code offset}. */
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
