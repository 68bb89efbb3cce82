package io.gradwire.compress.internal.kernel;

/**
 * The quantization format for activations, activation deltas and their gradients. A block is its
 * minimum and its step, each in bf16, and then one field per element, packed from the low bits of
 * each byte up. An element decodes to minimum + field × step. A block's range always includes zero,
 * and all its levels are used. At 2 bits, the range of a delta from a base excludes the tails. A
 * block with a magnitude of {@link #LIMIT} or more, or with NaN, decodes to NaN.
 *
 * @param bits per element, from 2 to 8
 * @param block the elements per block, a multiple of 8 up to {@link #MAX_BLOCK}
 */
public record ActivationQuantizationFormat(int bits, int block) {
  public static final int MAX_BLOCK = 256;
  public static final float LIMIT = 0x1p125f;
  public static final int HEADER_BYTES = 4;

  /** The encoded size of {@code length} elements. */
  public long bytes(long length) {
    return (length + block - 1) / block * HEADER_BYTES
        + length / 8 * bits
        + (length % 8 * bits + 7) / 8;
  }
}
