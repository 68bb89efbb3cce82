package io.gradwire.compress.internal.kernel;

import java.nio.FloatBuffer;
import java.nio.LongBuffer;
import java.util.Arrays;

/** A sparse vector: ascending indexes with their values. It is reused from step to step. */
public final class Selection {
  /** The most entries. */
  public static final int MAX_SIZE = 1_000_000_000;

  private static final int ALWAYS_KEPT = 4096;

  private long[] indexes = new long[0];
  private float[] values = new float[0];
  private int size;
  private long revision;

  /** Empties it and makes room. Room far beyond the need, as a warm-up leaves, is given back. */
  public void reset(int capacity) {
    if (capacity > indexes.length || indexes.length > 2L * capacity + ALWAYS_KEPT) {
      indexes = new long[capacity];
      values = new float[capacity];
    }
    size = 0;
    revision++;
  }

  /**
   * Empties it for {@code count} entries, with room so that counts which wander allocate nothing.
   */
  public void resetForAbout(int count, int most) {
    int room = (int) Math.min(most, 2L * count + 1024);
    reset(count <= indexes.length ? Math.min(room, indexes.length) : room);
  }

  public void add(long index, float value) {
    indexes[size] = index;
    values[size++] = value;
  }

  /** Sets the size, within the room that there is, for entries that come through the views. */
  public void resize(int entries) {
    size = entries;
    revision++;
  }

  /** Views some indexes, for a copy in bulk. */
  public LongBuffer indexes(int from, int count) {
    return LongBuffer.wrap(indexes, from, count);
  }

  public FloatBuffer values(int from, int count) {
    return FloatBuffer.wrap(values, from, count);
  }

  /** While this and the size stay the same, so do the indexes. */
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

  /** The first entry whose index is {@code index} or more. */
  public int firstFrom(long index) {
    int found = Arrays.binarySearch(indexes, 0, size, index);
    return found >= 0 ? found : -found - 1;
  }

  /** A value's magnitude as an int. These order as the magnitudes do. */
  public static int key(float value) {
    return Float.floatToRawIntBits(value) & 0x7fffffff;
  }

  /** Keeps the entries whose key is above {@code key}, and the first {@code ties} equal to it. */
  void retain(int key, int ties) {
    int kept = 0;
    int tiesLeft = ties;
    for (int i = 0; i < size; i++) {
      int mine = key(values[i]);
      indexes[kept] = indexes[i];
      values[kept] = values[i];
      if (mine == key && tiesLeft > 0) {
        tiesLeft--;
        kept++;
      }
      // No branch: about half of the entries stay, in no pattern.
      kept += (key - mine) >>> 31;
    }
    size = kept;
    revision++;
  }
}
