package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;

/** A spec for something other than gradients, which therefore creates no codec. */
public interface NonGradientSpec extends CodecSpec {
  /** Says what the spec compresses and where it works, as the start of an error message. */
  String purpose();

  /** Creates the error for using this spec for {@code use}, and suggests the alternatives. */
  default IllegalArgumentException unsupportedUse(String use, String alternatives) {
    return new IllegalArgumentException(purpose() + "; for " + use + " use " + alternatives);
  }

  @Override
  default StatelessCodec statelessCodec(Kernels kernels) {
    throw unsupportedUse("a single call", "none, fp16, bf16, int8, int4, int2, sign or lz4");
  }

  @Override
  default StatefulCodec codec(Layout layout, KernelChoice choice, int worldSize) {
    throw unsupportedUse("gradients", "a codec such as topk, dgc or int8");
  }
}
