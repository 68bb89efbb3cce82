package io.gradwire.compress.internal.kernel;

/**
 * One of {@code sliceCount} interleaved slices of a range. The range is cut into stripes of {@code
 * width} elements, which are assigned to the slices round-robin.
 *
 * @param sliceIndex the index of this slice, from 0
 */
public record StridedPartition(long rangeLength, int width, int sliceCount, int sliceIndex) {
  /** The number of elements in this slice. */
  public long length() {
    long period = (long) width * sliceCount;
    long rest = rangeLength % period - (long) sliceIndex * width;
    return rangeLength / period * width + Math.max(0, Math.min(width, rest));
  }

  /** The index of the slice that holds an element of the range. */
  public int sliceOf(long index) {
    return sliceCount == 1 ? 0 : (int) (index / width % sliceCount);
  }

  /** Converts an index in the range to an index in that element's slice. */
  public long indexInSlice(long index) {
    return sliceCount == 1 ? index : index / width / sliceCount * width + index % width;
  }

  /** The inverse of {@link #indexInSlice}, for an element of this slice. */
  public long indexInRange(long index) {
    return sliceCount == 1
        ? index
        : (index / width * sliceCount + sliceIndex) * width + index % width;
  }

  /** Receives elements that are contiguous in both the range and the slice. */
  interface StripeVisitor {
    void accept(long rangeIndex, int offset, int count);
  }

  /**
   * Visits {@code count} elements of the slice from {@code start} on. Offsets are relative to
   * {@code start}.
   */
  void forEachStripe(long start, int count, StripeVisitor visitor) {
    long stripe = (start / width * sliceCount + sliceIndex) * width;
    int stripeOffset = (int) (start % width);
    for (int done = 0; done < count; stripe += (long) width * sliceCount) {
      int n = Math.min(count - done, width - stripeOffset);
      visitor.accept(stripe + stripeOffset, done, n);
      done += n;
      stripeOffset = 0;
    }
  }
}
