package io.gradwire.jmh;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Recurrence;
import io.gradwire.compress.internal.kernel.Selection;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.List;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.TearDown;

/** Single passes. Selections keep 0.1% and start with no guess at the threshold. */
public class KernelBenchmark extends Timed {
  private static final Recurrence MOMENTUM = new Recurrence(1, 0.9f, false);

  @Param({"scalar", "vector"})
  public String form;

  @Param("1")
  public int threads;

  private final Selection selected = new Selection();
  private Kernels kernels;
  private Tensor u;
  private Tensor v;
  private int k;

  @Setup
  public void open(Gradients gradients) {
    kernels = new KernelChoice(form, threads).open();
    u = kernels.allocate(gradients.length);
    v = kernels.allocate(gradients.length);
    k = Math.max(1, gradients.length / 1000);
  }

  @TearDown
  public void close() {
    kernels.close();
  }

  @Benchmark
  public float maxMagnitude(Gradients gradients) {
    return kernels.maxMagnitude(gradients.next());
  }

  @Benchmark
  public double sumOfSquares(Gradients gradients) {
    return kernels.sumOfSquares(gradients.next());
  }

  @Benchmark
  public Selection select(Gradients gradients) {
    kernels.select(gradients.next(), k, 0, selected);
    return selected;
  }

  @Benchmark
  public Selection accumulateAndSelect(Gradients gradients) {
    kernels.accumulateAndSelect(gradients.next(), MOMENTUM, u, v, k, 0, selected);
    return selected;
  }

  @Benchmark
  public Tensor meanOfTwo(Gradients gradients) {
    kernels.sum(List.of(gradients.next(), v), Weights.mean(2), v);
    return v;
  }
}
