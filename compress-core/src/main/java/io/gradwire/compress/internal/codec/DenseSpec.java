package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Compressor;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.spec.SpecText;
import java.util.List;
import java.util.Map;

/** The spec {@code none}. */
public record DenseSpec() implements CodecSpec {
  static DenseSpec parse(SpecText text) {
    text.allowOnly(List.of());
    return new DenseSpec();
  }

  @Override
  public String name() {
    return "none";
  }

  @Override
  public Map<String, String> options() {
    return Map.of();
  }

  @Override
  public RunCodec runs(Kernels kernels) {
    return new RawRuns(kernels);
  }

  @Override
  public Compressor codec(Layout layout, KernelChoice kernels) {
    return new DenseCodec(layout, FrameHeader.fingerprint(text(), layout), kernels.open());
  }
}
