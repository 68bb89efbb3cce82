package io.gradwire.jmh;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.SplitMixRandom;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.Arrays;
import java.util.Locale;

/**
 * A command that compresses and decompresses a tensor of more than 2^31 elements, and checks each
 * element.
 */
public final class HugeTensorCheck {
  private static final long LENGTH = (1L << 31) + 1_000_003;
  private static final int CHUNK = 1 << 16;

  private HugeTensorCheck() {}

  /**
   * The arguments are a stateless spec, and the largest allowed error for elements between -1 and
   * 1.
   */
  public static void main(String[] args) {
    float allowedError = Float.parseFloat(args[1]);
    Tensor tensor = SegmentedTensor.zeros(LENGTH);
    float[] chunk = new float[CHUNK];
    for (long at = 0; at < LENGTH; at += CHUNK) {
      for (int i = 0; i < CHUNK; i++) {
        chunk[i] = element(at + i);
      }
      tensor.write(at, chunk, 0, chunkLength(at));
    }
    long bytes;
    try (Compressor compressor = Compression.parse(args[0]).compressor(Layout.flat(LENGTH))) {
      Frame frame = compressor.compress(tensor);
      bytes = frame.size();
      Arrays.fill(chunk, Float.NaN);
      for (long at = 0; at < LENGTH; at += CHUNK) {
        tensor.write(at, chunk, 0, chunkLength(at));
      }
      compressor.decompress(frame, tensor);
    }
    float largestError = 0;
    for (long at = 0; at < LENGTH; at += CHUNK) {
      int count = chunkLength(at);
      tensor.read(at, chunk, 0, count);
      for (int i = 0; i < count; i++) {
        float error = Math.abs(chunk[i] - element(at + i));
        if (!(error <= allowedError)) {
          throw new IllegalStateException(
              String.format(
                  Locale.ROOT, "element %d is %s, and was %s", at + i, chunk[i], element(at + i)));
        }
        largestError = error > largestError ? error : largestError;
      }
    }
    System.out.printf(
        Locale.ROOT,
        "%s: %,d elements in a frame of %,d bytes, largest error %.6f%n",
        args[0],
        LENGTH,
        bytes,
        largestError);
  }

  private static int chunkLength(long at) {
    return (int) Math.min(CHUNK, LENGTH - at);
  }

  /** Depends on all 64 bits of the index, so that an index overflow is detected. */
  private static float element(long index) {
    return (float) (int) (SplitMixRandom.at(0, index) >> 40) * 0x1p-23f;
  }
}
