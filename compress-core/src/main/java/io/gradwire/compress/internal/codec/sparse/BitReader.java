package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.internal.frame.PagedFrame;

/**
 * Reads the bits that {@link BitWriter} wrote. Reading past the frame's end throws a {@link
 * CorruptFrameException}.
 */
final class BitReader {
  private final PagedFrame frame;
  private long offset;
  private long pending;
  private int pendingBits;

  /** Starts at a byte offset that is a multiple of 4. */
  BitReader(PagedFrame frame, long offset) {
    this.frame = frame;
    this.offset = offset;
  }

  /** Reads up to 63 bits. */
  long read(int bits) {
    if (bits > Integer.SIZE) {
      long low = read(Integer.SIZE);
      return low | (read(bits - Integer.SIZE) << Integer.SIZE);
    }
    while (pendingBits < bits) {
      refill();
    }
    long value = pending & ((1L << bits) - 1);
    pending >>>= bits;
    pendingBits -= bits;
    return value;
  }

  float readFiniteFloat() {
    return requireFinite(Float.intBitsToFloat((int) read(Float.SIZE)));
  }

  static float requireFinite(float value) {
    if (!Float.isFinite(value)) {
      throw new CorruptFrameException(
          "the frame holds the value " + value + ", which no compressor sends");
    }
    return value;
  }

  long readUnary() {
    long zeros = 0;
    while (pending == 0) {
      zeros += pendingBits;
      pendingBits = 0;
      refill();
    }
    int run = Long.numberOfTrailingZeros(pending);
    pending >>>= run + 1;
    pendingBits -= run + 1;
    return zeros + run;
  }

  long remainingBits() {
    return (frame.size() - offset) * Byte.SIZE + pendingBits;
  }

  /** Throws unless only zero padding remains. */
  void finish() {
    if (remainingBits() >= Byte.SIZE || pending != 0) {
      throw new CorruptFrameException("the frame has extra bytes after its last entry");
    }
  }

  private void refill() {
    int bytes = (int) Math.min(Integer.BYTES, frame.size() - offset);
    if (bytes <= 0) {
      throw truncatedError();
    }
    pending |= (frame.word(offset) & ((1L << (bytes * Byte.SIZE)) - 1)) << pendingBits;
    pendingBits += bytes * Byte.SIZE;
    offset += bytes;
  }

  CorruptFrameException truncatedError() {
    return new CorruptFrameException("the frame is cut off after " + frame.size() + " bytes");
  }
}
