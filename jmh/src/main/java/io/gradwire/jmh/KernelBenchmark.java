package io.gradwire.jmh;

import io.gradwire.compress.internal.kernel.Drills;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import java.util.List;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.TearDown;

/** Benchmarks single kernels, using the passes of {@link Drills} on one gradient. Top-k keeps 0.1%. */
public class KernelBenchmark extends OnKernels {
  @Param({"finiteness", "momentum-and-top-k"})
  public String kernel;

  private Kernels kernels;
  private Runnable pass;

  static List<String> names() {
    try (Kernels scalar = new KernelChoice("scalar", 1).open()) {
      return new Drills(scalar, 1024, false).all().stream().map(KernelBenchmark::name).toList();
    }
  }

  /** Replaces commas and spaces, so that the name can be a JMH parameter. */
  private static String name(Drills.Drill drill) {
    return drill.name().replaceAll("\\W+", "-");
  }

  @Setup
  public void open(Gradients gradients) {
    kernels = choice().open();
    gradients.placeFor(kernels);
    pass = prepare(kernels, kernel, gradients);
  }

  /** Runs the self-tests up to the named one, since each reads the output of the earlier ones. */
  static Runnable prepare(Kernels kernels, String name, Gradients gradients) {
    Drills drills = new Drills(kernels, gradients.length, false);
    kernels.copy(gradients.next(), drills.input());
    for (Drills.Drill drill : drills.all()) {
      drill.pass().run();
      if (name(drill).equals(name)) {
        return drill.pass();
      }
    }
    throw new IllegalArgumentException(
        "there is no kernel \"" + name + "\"; use one of " + String.join(", ", names()));
  }

  @TearDown
  public void close() {
    kernels.close();
  }

  @Benchmark
  public void pass() {
    pass.run();
  }
}
