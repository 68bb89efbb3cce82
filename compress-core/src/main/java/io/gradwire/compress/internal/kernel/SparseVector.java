package io.gradwire.compress.internal.kernel;

import java.nio.FloatBuffer;
import java.nio.LongBuffer;
import java.util.Arrays;

/** A sparse vector: ascending indexes with their values. It is reused from step to step. */
public final class SparseVector {
  /** The maximum number of entries. */
  public static final int MAX_SIZE = 1_000_000_000;

  private static final int SPARE_CAPACITY = 4096;

  private long[] indexes = new long[0];
  private float[] values = new float[0];
  private int size;
  private long revision;

  /**
   * Removes all entries and ensures the capacity. Frees capacity that far exceeds the need, as
   * after a warm-up.
   */
  public void reset(int capacity) {
    if (capacity > indexes.length || indexes.length > 2L * capacity + SPARE_CAPACITY) {
      indexes = new long[capacity];
      values = new float[capacity];
    }
    size = 0;
    revision++;
  }

  /**
   * Removes all entries and makes room for about {@code count}, with headroom so that small changes
   * in the count need no allocation.
   */
  public void resetForAbout(int count, int maxCount) {
    int capacity = (int) Math.min(maxCount, 2L * count + 1024);
    reset(count <= indexes.length ? Math.min(capacity, indexes.length) : capacity);
  }

  public void add(long index, float value) {
    indexes[size] = index;
    values[size++] = value;
  }

  /** Sets the size, within the capacity, for entries that are written through the buffer views. */
  public void resize(int entries) {
    size = entries;
    revision++;
  }

  /** Views a range of the indexes, for bulk copies. */
  public LongBuffer indexes(int from, int count) {
    return LongBuffer.wrap(indexes, from, count);
  }

  public FloatBuffer values(int from, int count) {
    return FloatBuffer.wrap(values, from, count);
  }

  /** A change counter: the indexes are unchanged as long as this and the size are. */
  public long revision() {
    return revision;
  }

  public int size() {
    return size;
  }

  public long index(int entry) {
    return indexes[entry];
  }

  public float value(int entry) {
    return values[entry];
  }

  public void setValue(int entry, float value) {
    values[entry] = value;
  }

  public boolean hasEntriesOf(SparseVector other) {
    return Arrays.equals(indexes, 0, size, other.indexes, 0, other.size)
        && Arrays.equals(values, 0, size, other.values, 0, other.size);
  }

  public void scale(float factor) {
    for (int i = 0; i < size; i++) {
      values[i] *= factor;
    }
  }

  /** The first entry whose index is {@code index} or more. */
  public int firstEntryFrom(long index) {
    int found = Arrays.binarySearch(indexes, 0, size, index);
    return found >= 0 ? found : -found - 1;
  }

  /** A value's magnitude key: the bits of its absolute value, which sort as the magnitudes do. */
  public static int magnitudeKey(float value) {
    return Float.floatToRawIntBits(value) & 0x7fffffff;
  }

  /** Keeps the entries whose key is above {@code key}, and the first {@code ties} equal to it. */
  void retain(int key, int ties) {
    int kept = 0;
    int tiesLeft = ties;
    for (int i = 0; i < size; i++) {
      int entryKey = magnitudeKey(values[i]);
      indexes[kept] = indexes[i];
      values[kept] = values[i];
      if (entryKey == key && tiesLeft > 0) {
        tiesLeft--;
        kept++;
      }
      // Branch-free, because about half of the entries stay, unpredictably.
      kept += (key - entryKey) >>> 31;
    }
    size = kept;
    revision++;
  }
}
