package io.gradwire.jmh;

import io.gradwire.compress.internal.kernel.Kernels;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.TearDown;

/** Benchmarks whole steps of a codec. JMH splits parameters at commas, so specs here use semicolons. */
public class CodecBenchmark extends OnKernels {
  @Param({"dgc:momentum=0.9;nesterov=true", "topk:density=0.001", "int8"})
  public String spec;

  private Kernels kernels;
  private Codec codec;

  @Setup
  public void open(Gradients gradients) {
    kernels = choice().open();
    gradients.placeFor(kernels);
    codec = Codec.open(spec.replace(';', ','), choice(), kernels.allocate(gradients.length));
    codec.compress(gradients.next());
  }

  @TearDown
  public void close() {
    codec.close();
    kernels.close();
  }

  @Benchmark
  public long compress(Gradients gradients) {
    return codec.compress(gradients.next());
  }

  @Benchmark
  public void decompress() {
    codec.decompress();
  }
}
