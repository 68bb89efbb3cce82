package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.DataType;
import io.gradwire.compress.internal.tensor.HalfFloats;

/**
 * The settings and byte format of gradient quantization. A block is its step in fp32, and then one
 * level per element, packed from the low bits of each byte up. An element decodes to level × step.
 * The 16-bit formats have no step.
 *
 * @param block how many elements share a step, a multiple of 8
 * @param stochastic whether levels round up or down at random, with no bias
 */
public record Quantizer(Format format, int block, boolean stochastic) {
  public static final int MAX_BLOCK = 1 << 16;

  /** The number formats, each with its bit width and its lowest and highest level. */
  public enum Format {
    FP16(16, 0, 0),
    BF16(16, 0, 0),
    INT8(8, -127, 127),
    INT4(4, -7, 7),
    /**
     * The step's sign is chosen so that level -2 falls on the largest magnitude. Zero stays a
     * level, and no error exceeds the element or half of the largest magnitude, so error feedback
     * cannot diverge.
     */
    INT2(2, -2, 1),
    /** The step is the mean magnitude, which minimizes the squared error for a sign code. */
    SIGN(1, -1, 1);

    final int bits;
    final int lowest;
    final int highest;

    Format(int bits, int lowest, int highest) {
      this.bits = bits;
      this.lowest = lowest;
      this.highest = highest;
    }

    public boolean hasBlocks() {
      return bits < Short.SIZE;
    }

    /** The largest magnitude that the format can represent. */
    public float maxMagnitude() {
      return switch (this) {
        case FP16 -> HalfFloats.largest(DataType.FLOAT16);
        case BF16 -> HalfFloats.largest(DataType.BFLOAT16);
        default -> Float.MAX_VALUE;
      };
    }
  }

  /** The encoded size of {@code length} elements. */
  public long bytes(long length) {
    long steps = format.hasBlocks() ? (length + block - 1) / block : 0;
    return steps * Float.BYTES + length / 8 * format.bits + (length % 8 * format.bits + 7) / 8;
  }
}
