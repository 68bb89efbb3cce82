package io.gradwire.jmh;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.KernelTestCases;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.List;
import java.util.SplittableRandom;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;

/**
 * Supplies the benchmarks with a different gradient on each call, as a window into one long array.
 * Repeating one gradient would make the top-k threshold too easy to predict.
 */
@State(Scope.Thread)
public class GradientSource {
  static final List<String> KINDS = List.of("gaussian", "heavy", "recorded");

  private static final int NOISE_OFFSETS = 1 << 20;

  @Param("25000000")
  public int length;

  @Param("gaussian")
  public String data;

  private final SplittableRandom random = new SplittableRandom(1);
  private float[] values;
  private Tensor tensor;

  /** The distance between successive recorded steps in the array, or 0 for random data. */
  private int stepStride;

  private int offset;

  static GradientSource of(String data, int length) {
    GradientSource gradientSource = new GradientSource();
    gradientSource.data = data;
    gradientSource.length = length;
    gradientSource.fill();
    return gradientSource;
  }

  @Setup
  public void fill() {
    values =
        switch (data) {
          case "gaussian" -> gaussian();
          case "heavy" -> heavyTailed();
          case "recorded" -> recorded();
          default ->
              throw new IllegalArgumentException(
                  "the data is \"" + data + "\"; use one of " + String.join(", ", KINDS));
        };
    tensor = Tensor.wrap(values);
  }

  private float[] gaussian() {
    float[] noise = new float[length + NOISE_OFFSETS];
    KernelTestCases.gaussian(Tensor.wrap(noise), 0);
    return noise;
  }

  /** Student's t with two degrees of freedom, whose variance is infinite. */
  private float[] heavyTailed() {
    float[] noise = new float[length + NOISE_OFFSETS];
    for (int i = 0; i < noise.length; i++) {
      double p = random.nextDouble(0x1p-53, 1);
      noise[i] = (float) ((2 * p - 1) / Math.sqrt(2 * p * (1 - p)));
    }
    return noise;
  }

  private float[] recorded() {
    RecordedGradients recordedGradients = RecordedGradients.cached();
    stepStride = Math.min(length, recordedGradients.parameterCount());
    return recordedGradients.tile(stepStride, length + (RecordedGradients.STEPS - 1) * stepStride);
  }

  /**
   * Moves the gradients to the device of these kernels, which is a GPU for the {@code cuda}
   * backend.
   */
  void moveToDeviceOf(Kernels kernels) {
    kernels.useDeviceOf(tensor);
    if (SegmentedTensor.cast(kernels.allocate(1)).device() != SegmentedTensor.HOST) {
      tensor = kernels.moveToCurrentDevice(tensor);
    }
  }

  Tensor next() {
    offset =
        stepStride == 0
            ? random.nextInt(NOISE_OFFSETS)
            : (offset + stepStride) % (RecordedGradients.STEPS * stepStride);
    return last();
  }

  /**
   * Returns the previous gradient again, for a second compressor that must see the same sequence.
   */
  Tensor last() {
    return tensor.slice(offset, length);
  }

  /** Copies a range with {@code System.arraycopy}, as the baseline. */
  void copyTo(float[] target, int from, int to) {
    System.arraycopy(values, from, target, from, to - from);
  }
}
