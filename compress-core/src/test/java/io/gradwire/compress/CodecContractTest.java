package io.gradwire.compress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.kernel.KernelChoice;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Random;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What every codec must do. */
class CodecContractTest {
  @Retention(RetentionPolicy.RUNTIME)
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
  @interface EveryCodec {}

  @EveryCodec
  void aPayloadIsNeverLargerThanDense(String spec) {
    Random random = new Random(1);
    for (int length : new int[] {0, 1, 2, 3, 7, 64, 65, 2305}) {
      try (Compressor compressor = Samples.compressor(spec, length)) {
        for (int step = 0; step < 5; step++) {
          Frame frame = compressor.compress(Tensor.wrap(Samples.gaussian(random, length)));
          assertThat(frame.size() - FrameHeader.BYTES)
              .as("length %d", length)
              // A lone element takes a byte beside its block's step.
              .isLessThanOrEqualTo(length == 1 ? 5 : 4L * length);
        }
      }
    }
  }

  @EveryCodec
  void formsThreadsAndMemoryChangeNoBit(String spec) {
    Random random = new Random(2);
    int length = 1_600_003;
    Layout layout = Layout.builder().add("a", 5).add("b", length - 5).build();
    try (Compressor reference = CodecSpec.parse(spec).codec(layout, new KernelChoice("scalar", 1));
        Compressor fast = CodecSpec.parse(spec).codec(layout, new KernelChoice("vector", 3))) {
      for (int step = 0; step < 3; step++) {
        float[] gradient = Samples.gaussian(random, length);
        Frame expected = reference.compress(Tensor.wrap(gradient));
        Tensor scattered = Samples.scattered(random, gradient);
        assertThat(Arrays.mismatch(fast.compress(scattered).toByteArray(), expected.toByteArray()))
            .isEqualTo(-1);
        assertThat(Arrays.mismatch(Samples.values(scattered), gradient))
            .as("the input is only read")
            .isEqualTo(-1);

        fast.decompress(Frame.of(expected.toByteArray()), scattered);
        reference.decompress(expected, Tensor.wrap(gradient));
        assertThat(Arrays.mismatch(Samples.values(scattered), gradient)).isEqualTo(-1);
      }
    }
  }

  @EveryCodec
  void denseAndStatisticPartsArriveWholeAndFrozenOnesAsZero(String spec) {
    Layout layout =
        Layout.builder()
            .add("w", 2)
            .add("frozen", Layout.Kind.FROZEN, 2)
            .add("bias", Layout.Kind.DENSE, 2)
            .add("mean", Layout.Kind.STATISTIC, 2)
            .build();
    try (Compressor compressor =
        Compression.parse(spec.replace("nesterov=true", "nesterov=false")).compressor(layout)) {
      float[] sent = Samples.step(compressor, 1, 0, Float.NaN, 5, 0.001f, -0.7f, 30.1f, 0.2f);
      assertThat(Arrays.copyOfRange(sent, 2, 8)).containsExactly(0, 0, 0.001f, -0.7f, 30.1f, 0.2f);
      sent = Samples.step(compressor, 0, 0, 0, 0, 0, 0, 4, 0);
      assertThat(Arrays.copyOfRange(sent, 6, 8))
          .as("statistics have no momentum")
          .containsExactly(4, 0);
    }
  }

  @EveryCodec
  void aCutOffOrPaddedFrameIsRefusedAndChangesNothing(String spec) {
    try (Compressor compressor = Samples.compressor(spec, 100)) {
      byte[] bytes =
          compressor.compress(Tensor.wrap(Samples.gaussian(new Random(3), 100))).toByteArray();
      float[] out = new float[100];
      Arrays.fill(out, 9);
      for (int size = 0; size < bytes.length + 3; size++) {
        Frame frame = Frame.of(Arrays.copyOf(bytes, size));
        if (size != bytes.length) {
          assertThatThrownBy(() -> compressor.decompress(frame, Tensor.wrap(out)), "size %d", size)
              .isInstanceOf(CorruptFrameException.class);
        }
      }
      assertThat(out).containsOnly(9);
    }
  }

  @EveryCodec
  void aDamagedFrameFailsOnlyAsCorrupt(String spec) {
    Random random = new Random(4);
    try (Compressor compressor = Samples.compressor(spec, 3000)) {
      byte[] bytes = compressor.compress(Tensor.wrap(Samples.gaussian(random, 3000))).toByteArray();
      int refused = 0;
      for (int trial = 0; trial < 2000; trial++) {
        byte[] damaged = bytes.clone();
        damaged[random.nextInt(trial % 2 == 0 ? 24 : bytes.length)] = (byte) random.nextInt();
        Throwable thrown =
            catchThrowable(
                () -> compressor.decompress(Frame.of(damaged), Tensor.wrap(new float[3000])));
        if (thrown != null) {
          assertThat(thrown).as("trial %d", trial).isInstanceOf(CorruptFrameException.class);
          refused++;
        }
      }
      assertThat(refused).isPositive();
    }
  }

  @EveryCodec
  void refusesAnotherLayoutsFramesAndTensors(String spec) {
    try (Compressor ten = Samples.compressor(spec, 10);
        Compressor other =
            Compression.parse(spec).compressor(Layout.builder().add("w", 10).build())) {
      Tensor tensor = Tensor.wrap(new float[10]);
      assertThatThrownBy(() -> ten.decompress(other.compress(tensor), tensor))
          .hasMessageContaining("another compression or layout");
      assertThatThrownBy(() -> ten.compress(Tensor.wrap(new float[11])))
          .hasMessageContaining("11 elements but the layout has 10");
      ten.close();
      assertThatThrownBy(() -> ten.compress(tensor)).isInstanceOf(IllegalStateException.class);
    }
  }

  @EveryCodec
  void aRestoredCompressorContinuesBitForBit(String spec, @TempDir Path folder) {
    Layout layout =
        Layout.builder()
            .add("w", 30, 40)
            .add("bias", Layout.Kind.DENSE, 7)
            .add("empty", 0)
            .add("frozen", Layout.Kind.FROZEN, 3)
            .add("v", 500)
            .add("mean", Layout.Kind.STATISTIC, 5)
            .build();
    Compression compression = Compression.parse(spec);
    Path file = folder.resolve("state");
    for (int savedAfter : new int[] {0, 1, 10}) {
      Random random = new Random(5);
      try (Compressor unbroken = compression.compressor(layout);
          Compressor restored = compression.compressor(layout)) {
        for (int step = 0; step < savedAfter + 10; step++) {
          if (step == savedAfter) {
            unbroken.save(file);
            restored.restore(file);
          }
          Tensor gradient = Tensor.wrap(Samples.gaussian(random, (int) layout.length()));
          byte[] expected = unbroken.compress(gradient).toByteArray();
          if (step >= savedAfter) {
            assertThat(restored.compress(gradient).toByteArray())
                .as("step %d, saved after %d", step, savedAfter)
                .isEqualTo(expected);
          }
        }
      }
    }
  }

  @EveryCodec
  void refusesAnotherLayoutsCheckpoint(String spec, @TempDir Path folder) {
    Path file = folder.resolve("state");
    try (Compressor ten = Samples.compressor(spec, 10);
        Compressor eleven = Samples.compressor(spec, 11)) {
      ten.save(file);
      assertThatThrownBy(() -> eleven.restore(file))
          .isInstanceOf(CheckpointException.class)
          .hasMessageContaining("[10] in the checkpoint but compressed [11] in the layout");
      ten.close();
      assertThatThrownBy(() -> ten.save(file)).isInstanceOf(IllegalStateException.class);
      assertThatThrownBy(() -> ten.restore(file)).isInstanceOf(IllegalStateException.class);
    }
  }

  @ParameterizedTest
  @EnumSource
  void noneIsLosslessInEveryType(DataType type) {
    Tensor in = Samples.direct(5, type);
    in.write(0, new float[] {1.5f, -0f, Float.NaN, Float.NEGATIVE_INFINITY, 3}, 0, 5);
    Tensor out = Samples.direct(5, type);
    try (Compressor compressor = Samples.compressor("none", 5)) {
      Frame frame = compressor.compress(in);
      compressor.decompress(frame, out);
      assertThat(frame.size()).isEqualTo(FrameHeader.BYTES + 5L * type.bytes());
      assertThat(Samples.bits(Samples.values(out))).isEqualTo(Samples.bits(Samples.values(in)));
    }
  }
}
