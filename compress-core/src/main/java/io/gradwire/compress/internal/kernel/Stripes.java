package io.gradwire.compress.internal.kernel;

/**
 * One of {@code sliceCount} interleaved slices of a range. The range is cut into stripes of {@code width} elements, which are assigned to the slices round-robin.
 *
 * @param way the index of this slice, from 0
 */
public record Stripes(long rangeLength, int width, int ways, int way) {
  /** The number of elements in this slice. */
  public long length() {
    long period = (long) width * ways;
    long rest = rangeLength % period - (long) way * width;
    return rangeLength / period * width + Math.max(0, Math.min(width, rest));
  }

  /** The index of the slice that holds an element of the range. */
  public int wayOf(long index) {
    return (int) (index / width % ways);
  }

  /** Converts an index in the range to an index in that element's slice. */
  public long inShare(long index) {
    return index / width / ways * width + index % width;
  }

  /** Receives elements that are contiguous in both the range and the slice. */
  interface Run {
    void accept(long inRange, int offset, int count);
  }

  /** Visits {@code count} elements of the slice from {@code start} on. Offsets are relative to {@code start}. */
  void eachRun(long start, int count, Run run) {
    long stripe = (start / width * ways + way) * width;
    int inside = (int) (start % width);
    for (int done = 0; done < count; stripe += (long) width * ways) {
      int n = Math.min(count - done, width - inside);
      run.accept(stripe + inside, done, n);
      done += n;
      inside = 0;
    }
  }
}
