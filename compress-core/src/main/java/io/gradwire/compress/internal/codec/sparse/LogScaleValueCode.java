package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.CorruptFrameException;
import io.gradwire.compress.internal.kernel.SparseVector;

/**
 * Encodes sparse values in 8, 4 or 2 bits: a sign, and one of 2^(bits-1) magnitudes.
 *
 * <p>Selected magnitudes cluster just above the threshold and have a long tail. So the levels are
 * evenly spaced in the bits of a float, which is close to a logarithmic scale and needs only
 * integer arithmetic. The lowest and highest level are the means of the values around them. That
 * makes the squared error less than the squared values, which error feedback needs in order to
 * converge.
 */
final class LogScaleValueCode implements SparseValueCode {
  private static final int OCTAVE = 1 << 23;

  private final int bits;
  private final int levels;

  /** Magnitude keys further than this below the largest all count towards the lowest level. */
  private final int keyRange;

  private int lowKey;
  private int step;

  LogScaleValueCode(int bits) {
    this.bits = bits;
    levels = 1 << (bits - 1);
    keyRange = 2 * bits * OCTAVE;
  }

  @Override
  public long bits(int count) {
    return 2L * Integer.SIZE + (long) bits * count;
  }

  @Override
  public void round(SparseVector entries) {
    fitLevels(entries);
    for (int i = 0; i < entries.size(); i++) {
      float value = entries.value(i);
      entries.setValue(i, Math.copySign(magnitude(nearestLevel(Math.abs(value))), value));
    }
  }

  private void fitLevels(SparseVector entries) {
    int min = Integer.MAX_VALUE;
    int max = 0;
    for (int i = 0; i < entries.size(); i++) {
      min = Math.min(min, SparseVector.magnitudeKey(entries.value(i)));
      max = Math.max(max, SparseVector.magnitudeKey(entries.value(i)));
    }
    int bottom = Math.max(min, max - keyRange);
    int width = (max - bottom) / levels;
    lowKey = meanKey(entries, 0, bottom + width);
    step = Math.max(0, meanKey(entries, max - width, max) - lowKey) / (levels - 1);
  }

  /** The mean of the magnitudes whose keys are in a range, ends included. */
  private static int meanKey(SparseVector entries, int from, int to) {
    double sum = 0;
    int count = 0;
    for (int i = 0; i < entries.size(); i++) {
      int key = SparseVector.magnitudeKey(entries.value(i));
      if (key >= from && key <= to) {
        sum += Math.abs(entries.value(i));
        count++;
      }
    }
    return SparseVector.magnitudeKey((float) (sum / count));
  }

  private int levelBelow(float magnitude) {
    return step == 0
        ? 0
        : Math.min(levels - 1, Math.max(0, SparseVector.magnitudeKey(magnitude) - lowKey) / step);
  }

  private int nearestLevel(float magnitude) {
    int below = levelBelow(magnitude);
    int above = Math.min(levels - 1, below + 1);
    return magnitude(above) - magnitude < magnitude - magnitude(below) ? above : below;
  }

  private float magnitude(int level) {
    return Float.intBitsToFloat(lowKey + level * step);
  }

  @Override
  public void write(SparseVector entries, BitWriter out) {
    out.write(lowKey, Integer.SIZE);
    out.write(step, Integer.SIZE);
    for (int i = 0; i < entries.size(); i++) {
      float value = entries.value(i);
      out.write((levelBelow(value) << 1) | (Float.floatToRawIntBits(value) >>> 31), bits);
    }
  }

  @Override
  public void read(BitReader in, SparseVector entries) {
    long low = in.read(Integer.SIZE);
    long stride = in.read(Integer.SIZE);
    if (low + (levels - 1) * stride > SparseVector.magnitudeKey(Float.MAX_VALUE)) {
      throw new CorruptFrameException("the frame's value levels go past the largest float");
    }
    for (int i = 0; i < entries.size(); i++) {
      long code = in.read(bits);
      entries.setValue(
          i, Float.intBitsToFloat((int) ((code << 31) | (low + (code >>> 1) * stride))));
    }
  }
}
