package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Tensor;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Divides a range of elements into chunks of whole blocks. Chunk lengths differ by at most one
 * block.
 */
public record ChunkLayout(long length, int blockLength, int count) {
  /** The maximum number of elements in a chunk, before rounding to blocks. */
  private static final int MAX_LENGTH = 1 << 18;

  private static final int MIN_BYTES = 4 << 10;
  private static final int TARGET_BYTES = 32 << 10;
  private static final int MAX_BYTES = 256 << 10;

  /** Chunks grow past the target size only to keep their number down to this. */
  private static final int TARGET_MAX_CHUNKS = 512;

  /**
   * Divides a range that takes {@code bytes} on the wire. If the chunks stay large enough, their
   * number is a multiple of the world size, so that every owner gets equally many.
   */
  public static ChunkLayout of(long length, int blockLength, long bytes, int worldSize) {
    long size = Math.min(MAX_BYTES, Math.max(TARGET_BYTES, bytes / TARGET_MAX_CHUNKS));
    long needed = Math.max(ceilDiv(bytes, size), ceilDiv(length, MAX_LENGTH));
    long balanced = ceilDiv(needed, worldSize) * worldSize;
    long count = Math.max(needed, Math.min(balanced, bytes / MIN_BYTES));
    return new ChunkLayout(
        length, blockLength, Math.toIntExact(Math.min(count, ceilDiv(length, blockLength))));
  }

  private static long ceilDiv(long dividend, long divisor) {
    return (dividend + divisor - 1) / divisor;
  }

  /** The index of a chunk's first element. For chunk {@link #count}, the length of the range. */
  long start(int chunk) {
    if (chunk == count) {
      return length;
    }
    long blocks = ceilDiv(length, blockLength);
    return (blocks / count * chunk + blocks % count * chunk / count) * blockLength;
  }

  /** The start of each chunk, followed by the length of the range. */
  public List<Long> bounds() {
    return IntStream.rangeClosed(0, count).mapToObj(this::start).toList();
  }

  public long length(int chunk) {
    return start(chunk + 1) - start(chunk);
  }

  /** Views one chunk of a tensor that covers the whole range. */
  public Tensor slice(Tensor range, int chunk) {
    return range.slice(start(chunk), length(chunk));
  }
}
