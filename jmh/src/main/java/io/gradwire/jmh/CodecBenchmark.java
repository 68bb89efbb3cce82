package io.gradwire.jmh;

import io.gradwire.compress.internal.kernel.Kernels;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.TearDown;

/**
 * Benchmarks whole steps of a codec. JMH splits parameters at commas, so specs here use semicolons.
 */
public class CodecBenchmark extends AbstractBackendBenchmark {
  @Param({"dgc:momentum=0.9;nesterov=true", "topk:density=0.001", "int8"})
  public String spec;

  private Kernels kernels;
  private BenchmarkedCodec codec;

  @Setup
  public void open(GradientSource gradientSource) {
    kernels = choice().open();
    gradientSource.moveToDeviceOf(kernels);
    codec =
        BenchmarkedCodec.open(
            spec.replace(';', ','), choice(), kernels.allocate(gradientSource.length));
    codec.compress(gradientSource.next());
  }

  @TearDown
  public void close() {
    codec.close();
    kernels.close();
  }

  @Benchmark
  public long compress(GradientSource gradientSource) {
    return codec.compress(gradientSource.next());
  }

  @Benchmark
  public void decompress() {
    codec.decompress();
  }
}
