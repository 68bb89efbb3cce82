package io.gradwire.compress.internal.tensor;

import io.gradwire.compress.Tensor;

/**
 * A short range of a tensor as a {@code float[]}: in place where a heap array holds it, otherwise
 * as a copy that stays in the processor's cache. The Vector API's methods for other memory differ
 * between JDKs, and those for arrays do not.
 */
public final class Tile {
  /** The most elements in a usual tile. */
  public static final int SIZE = 2048;

  private final float[] scratch;
  private float[] array;
  private int offset;

  public Tile() {
    this(SIZE);
  }

  /** A tile for up to so many elements. */
  public Tile(int size) {
    scratch = new float[size];
    array = scratch;
  }

  public float[] array() {
    return array;
  }

  public int offset() {
    return offset;
  }

  /** Moves to a range in order to read it, or to change it. */
  public void load(Tensor tensor, long index, int count) {
    if (!open(tensor, index, count)) {
      tensor.read(index, scratch, 0, count);
    }
  }

  /** Moves to a range in order to overwrite it. Returns whether it is used in place. */
  public boolean open(Tensor tensor, long index, int count) {
    boolean inPlace = SegmentedTensor.cast(tensor).expose(index, count, this);
    if (!inPlace) {
      release();
    }
    return inPlace;
  }

  /** Writes back the range last loaded or opened. */
  public void store(Tensor tensor, long index, int count) {
    if (array == scratch) {
      tensor.write(index, scratch, 0, count);
    }
  }

  /** Lets go of the caller's array. */
  public void release() {
    point(scratch, 0);
  }

  void point(float[] target, int start) {
    // Storing a reference costs a memory fence under G1, which would stall the stream at every
    // tile.
    if (array != target) {
      array = target;
    }
    offset = start;
  }
}
