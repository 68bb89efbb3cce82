package io.gradwire.jmh;

import io.gradwire.compress.Compressor;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.TearDown;

/** Whole steps of a codec. JMH splits parameters at commas, so a spec here uses semicolons. */
public class CodecBenchmark extends Timed {
  @Param({
    "dgc:momentum=0.9;nesterov=true",
    "dgc:momentum=0.9;density=0.001;bits=32;masking=true",
    "topk:density=0.001",
    "int8:feedback=false",
    "int8"
  })
  public String spec;

  @Param("vector")
  public String form;

  @Param("1")
  public int threads;

  private Compressor compressor;
  private Frame frame;
  private Tensor output;

  @Setup
  public void open(Gradients gradients) {
    compressor =
        CodecSpec.parse(spec.replace(';', ','))
            .codec(Layout.flat(gradients.length), new KernelChoice(form, threads));
    frame = Frame.of(compressor.compress(gradients.next()).toByteArray());
    output = Tensor.wrap(new float[gradients.length]);
  }

  @TearDown
  public void close() {
    compressor.close();
  }

  @Benchmark
  public Frame compress(Gradients gradients) {
    return compressor.compress(gradients.next());
  }

  @Benchmark
  public Tensor decompress() {
    compressor.decompress(frame, output);
    return output;
  }
}
