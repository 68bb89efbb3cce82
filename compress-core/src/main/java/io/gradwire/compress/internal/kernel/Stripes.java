package io.gradwire.compress.internal.kernel;

/**
 * One of {@code ways} interleaved shares of a range: the range is cut into stripes of {@code width}
 * elements, which are dealt out in turn.
 *
 * @param way which share this is, from 0
 */
public record Stripes(long rangeLength, int width, int ways, int way) {
  /** The number of elements in this share. */
  public long length() {
    long period = (long) width * ways;
    long rest = rangeLength % period - (long) way * width;
    return rangeLength / period * width + Math.max(0, Math.min(width, rest));
  }

  /** The share that holds an element of the range. */
  public int wayOf(long index) {
    return (int) (index / width % ways);
  }

  /** Where an element of the range lies in its share. */
  public long inShare(long index) {
    return index / width / ways * width + index % width;
  }

  /** Elements that lie together in both the range and the share. */
  interface Run {
    void accept(long inRange, int offset, int count);
  }

  /** Visits {@code count} elements of the share from {@code start}, with offsets from there. */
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
