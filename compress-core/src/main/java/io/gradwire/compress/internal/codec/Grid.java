package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Tensor;

/** Divides a range of elements into chunks of whole blocks. Chunk lengths differ by at most one block. */
public record Grid(long length, int blockLength, int count) {
  /** The maximum number of elements in a chunk, before rounding to blocks. */
  private static final int MAX_LENGTH = 1 << 18;

  private static final int LEAST_BYTES = 4 << 10;
  private static final int USUAL_BYTES = 32 << 10;
  private static final int MAX_BYTES = 256 << 10;

  /** Chunks grow past the target size only to keep their number down to this. */
  private static final int MANY = 512;

  /** Divides a range that takes {@code bytes} on the wire. If the chunks stay large enough, their number is a multiple of the world size, so that every owner gets equally many. */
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

  /** The index of a chunk's first element. For chunk {@link #count}, the length of the range. */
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

  /** Views one chunk of a tensor that covers the whole range. */
  public Tensor in(Tensor range, int piece) {
    return range.slice(start(piece), length(piece));
  }
}
