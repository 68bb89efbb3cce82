package io.gradwire.jmh;

import io.gradwire.compress.Tensor;
import java.util.SplittableRandom;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;

/**
 * Gaussian gradients that differ from call to call: each is a window of one long array, at another
 * offset. The same gradient again and again would make the threshold too easy to guess.
 */
@State(Scope.Thread)
public class Gradients {
  private static final int OFFSETS = 1 << 20;

  @Param("25000000")
  public int length;

  private final SplittableRandom random = new SplittableRandom(1);
  private float[] noise;

  static Gradients of(int length) {
    Gradients gradients = new Gradients();
    gradients.length = length;
    gradients.fill();
    return gradients;
  }

  @Setup
  public void fill() {
    noise = new float[length + OFFSETS];
    for (int i = 0; i < noise.length; i++) {
      noise[i] = (float) random.nextGaussian();
    }
  }

  Tensor next() {
    return Tensor.wrap(noise, random.nextInt(OFFSETS), length);
  }

  void copyTo(float[] target) {
    System.arraycopy(noise, 0, target, 0, length);
  }
}
