package io.gradwire.jmh;

import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Setup;

/** The baseline: {@code System.arraycopy} of the gradient, on one thread. */
public class CopyBenchmark extends Timed {
  private float[] target;

  @Setup
  public void allocate(Gradients gradients) {
    target = new float[gradients.length];
  }

  @Benchmark
  public float[] copy(Gradients gradients) {
    gradients.copyTo(target, 0, target.length);
    return target;
  }
}
