package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Tensor;

/** A range of elements, cut into pieces of whole blocks that differ by at most one block. */
public record Grid(long length, int blockLength, int count) {
  /** The most elements in a piece, but for the rounding to blocks. */
  private static final int MAX_LENGTH = 1 << 18;

  private static final int LEAST_BYTES = 4 << 10;
  private static final int USUAL_BYTES = 32 << 10;
  private static final int MAX_BYTES = 256 << 10;

  /** Pieces grow past the usual size only to keep their number to this. */
  private static final int MANY = 512;

  /** Cuts a range that takes {@code bytes} on the wire, so that owners who take turns are even. */
  public static Grid of(long length, int blockLength, long bytes, int worldSize) {
    long size = Math.min(MAX_BYTES, Math.max(USUAL_BYTES, bytes / MANY));
    long needed = Math.max(roundUp(bytes, size), roundUp(length, MAX_LENGTH));
    long even = roundUp(needed, worldSize) * worldSize;
    long count = Math.max(needed, Math.min(even, bytes / LEAST_BYTES));
    return new Grid(
        length, blockLength, Math.toIntExact(Math.min(count, roundUp(length, blockLength))));
  }

  private static long roundUp(long dividend, long divisor) {
    return (dividend + divisor - 1) / divisor;
  }

  /** Where a piece starts. For {@link #count}, that is the range's end. */
  long start(int piece) {
    if (piece == count) {
      return length;
    }
    long blocks = roundUp(length, blockLength);
    return (blocks / count * piece + blocks % count * piece / count) * blockLength;
  }

  public long length(int piece) {
    return start(piece + 1) - start(piece);
  }

  /** Views a piece of a tensor of the whole range. */
  public Tensor in(Tensor range, int piece) {
    return range.slice(start(piece), length(piece));
  }
}
