package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.internal.frame.PagedFrame;

/**
 * Writes bits to a frame, least significant first. The caller makes the frame large enough
 * beforehand.
 */
final class BitWriter {
  private final PagedFrame frame;
  private long offset;
  private long pending;
  private int pendingBits;

  /** Starts at a byte offset that is a multiple of 4. */
  BitWriter(PagedFrame frame, long offset) {
    this.frame = frame;
    this.offset = offset;
  }

  /** Writes the low {@code bits} bits of a value, up to 63. */
  void write(long value, int bits) {
    if (bits > Integer.SIZE) {
      write(value, Integer.SIZE);
      write(value >>> Integer.SIZE, bits - Integer.SIZE);
      return;
    }
    pending |= (value & ((1L << bits) - 1)) << pendingBits;
    pendingBits += bits;
    if (pendingBits >= Integer.SIZE) {
      frame.setWord(offset, (int) pending);
      offset += Integer.BYTES;
      pending >>>= Integer.SIZE;
      pendingBits -= Integer.SIZE;
    }
  }

  void writeFloat(float value) {
    write(Float.floatToRawIntBits(value), Float.SIZE);
  }

  /** Writes {@code count} zeros and a one. */
  void writeUnary(long count) {
    long left = count;
    for (; left >= Integer.SIZE; left -= Integer.SIZE) {
      write(0, Integer.SIZE);
    }
    write(1L << left, (int) left + 1);
  }

  /** Pads to a whole byte with zeros, and ends the frame there. */
  void finish() {
    if (pendingBits > 0) {
      frame.setWord(offset, (int) pending);
    }
    frame.truncate(offset + (pendingBits + 7) / 8);
  }
}
