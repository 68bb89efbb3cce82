package io.gradwire.jmh;

import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.KernelTestCases;
import io.gradwire.compress.internal.kernel.Kernels;
import java.util.List;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.TearDown;

/**
 * Benchmarks single kernels, using the passes of {@link KernelTestCases} on one gradient. Top-k
 * keeps 0.1%.
 */
public class KernelBenchmark extends AbstractBackendBenchmark {
  @Param({"finiteness", "momentum-and-top-k"})
  public String kernel;

  private Kernels kernels;
  private Runnable pass;

  static List<String> names() {
    try (Kernels scalar = new KernelChoice("scalar", 1).open()) {
      return new KernelTestCases(scalar, 1024, false)
          .all().stream().map(KernelBenchmark::name).toList();
    }
  }

  /** Replaces commas and spaces, so that the name can be a JMH parameter. */
  private static String name(KernelTestCases.KernelCase selfTest) {
    return selfTest.name().replaceAll("\\W+", "-");
  }

  @Setup
  public void open(GradientSource gradientSource) {
    kernels = choice().open();
    gradientSource.moveToDeviceOf(kernels);
    pass = prepare(kernels, kernel, gradientSource);
  }

  /** Runs the self-tests up to the named one, since each reads the output of the earlier ones. */
  static Runnable prepare(Kernels kernels, String name, GradientSource gradientSource) {
    KernelTestCases selfTests = new KernelTestCases(kernels, gradientSource.length, false);
    kernels.copy(gradientSource.next(), selfTests.input());
    for (KernelTestCases.KernelCase selfTest : selfTests.all()) {
      selfTest.pass().run();
      if (name(selfTest).equals(name)) {
        return selfTest.pass();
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
