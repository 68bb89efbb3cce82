package io.gradwire.compress.internal.kernel;

/**
 * How activations, their changes and their gradients become bytes. A block is its minimum and its
 * step, each in bf16, then a field for each element from the low bits of each byte up. It decodes
 * to minimum + field × step. A block's range always holds zero, and all its levels are in use. At 2
 * bits, the range of a change from a base leaves out the tails. A block with a magnitude of {@link
 * #LIMIT} or more, or with NaN, decodes to NaN.
 *
 * @param bits from 2 to 8
 * @param block a multiple of 8, up to {@link #MAX_BLOCK}
 */
public record DeltaCode(int bits, int block) {
  public static final int MAX_BLOCK = 256;
  public static final float LIMIT = 0x1p125f;
  public static final int HEADER_BYTES = 4;

  /** The size of a run of so many elements. */
  public long bytes(long length) {
    return (length + block - 1) / block * HEADER_BYTES
        + length / 8 * bits
        + (length % 8 * bits + 7) / 8;
  }
}
