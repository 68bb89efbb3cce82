package io.gradwire.jmh;

import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Setup;

/** The baseline: {@code System.arraycopy} of the gradient, on one thread. */
public class CopyBenchmark extends AbstractBenchmark {
  private float[] target;

  @Setup
  public void allocate(GradientSource gradientSource) {
    target = new float[gradientSource.length];
  }

  @Benchmark
  public float[] copy(GradientSource gradientSource) {
    gradientSource.copyTo(target, 0, target.length);
    return target;
  }
}
