package io.gradwire.compress;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.internal.frame.CodecFrameHeader;
import java.util.Random;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

class FrameSizeTest {
  @ParameterizedTest
  @ValueSource(
      strings = {
        "none",
        "fp16",
        "bf16:feedback=true",
        "int8",
        "int4:block=40,rounding=stochastic,seed=7",
        "int2:feedback=false",
        "sign",
        "lz4",
        "topk",
        "topk:density=1",
        "topk:density=0.95",
        "topk:density=0.3,bits=16",
        "topk:density=1,bits=2",
        "dgc:momentum=0.9",
        "dgc:momentum=0.5,nesterov=true,masking=true,bits=8,density=0.05,clip=3",
        "dgc:momentum=0.9,bits=2,warmup=3,scope=tensor"
      })
  void aPayloadIsNeverLargerThanDense(String spec) {
    Random random = new Random(1);
    for (int length : new int[] {0, 1, 2, 3, 7, 64, 65, 2305}) {
      try (Compressor compressor = TestTensors.compressor(spec, length)) {
        for (int step = 0; step < 5; step++) {
          Frame frame = compressor.compress(Tensor.wrap(TestTensors.gaussian(random, length)));
          assertThat(frame.size() - CodecFrameHeader.BYTES)
              .as("length %d", length)
              // A single element takes one byte in addition to its block's step.
              .isLessThanOrEqualTo(length == 1 ? 5 : 4L * length);
        }
      }
    }
  }

  @ParameterizedTest
  @EnumSource
  void noneIsLosslessInEveryType(DataType type) {
    Tensor in = TestTensors.direct(5, type);
    in.write(0, new float[] {1.5f, -0f, Float.NaN, Float.NEGATIVE_INFINITY, 3}, 0, 5);
    Tensor out = TestTensors.direct(5, type);
    try (Compressor compressor = TestTensors.compressor("none", 5)) {
      Frame frame = compressor.compress(in);
      compressor.decompress(frame, out);
      assertThat(frame.size()).isEqualTo(CodecFrameHeader.BYTES + 5L * type.bytes());
      assertThat(TestTensors.bits(TestTensors.values(out)))
          .isEqualTo(TestTensors.bits(TestTensors.values(in)));
    }
  }
}
