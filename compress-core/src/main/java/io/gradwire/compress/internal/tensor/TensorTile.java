package io.gradwire.compress.internal.tensor;

import io.gradwire.compress.Tensor;

/**
 * Presents a short range of a tensor to the kernel loops as a {@code float[]}: in place if a heap
 * array holds it, otherwise as a copy that fits in the CPU cache. The loops use arrays because the
 * Vector API's methods for other memory differ between JDKs.
 */
public final class TensorTile {
  /** The default number of elements in a tile. */
  public static final int SIZE = 2048;

  private final float[] scratch;
  private float[] array;
  private int offset;

  public TensorTile() {
    this(SIZE);
  }

  /** Creates a tile for up to {@code size} elements. */
  public TensorTile(int size) {
    scratch = new float[size];
    array = scratch;
  }

  public float[] array() {
    return array;
  }

  public int offset() {
    return offset;
  }

  /** Moves the tile to a range, for reading or updating it. */
  public void load(Tensor tensor, long index, int count) {
    if (!openForWrite(tensor, index, count)) {
      tensor.read(index, scratch, 0, count);
    }
  }

  /**
   * Moves the tile to a range without reading it, for overwriting it. Returns whether it is used in
   * place.
   */
  public boolean openForWrite(Tensor tensor, long index, int count) {
    boolean inPlace = SegmentedTensor.cast(tensor).tryViewInPlace(index, count, this);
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

  /** Drops the reference to the caller's array. */
  public void release() {
    pointAt(scratch, 0);
  }

  void pointAt(float[] target, int start) {
    // Storing a reference costs a memory fence under G1, which would stall the stream at every
    // tile.
    if (array != target) {
      array = target;
    }
    offset = start;
  }
}
