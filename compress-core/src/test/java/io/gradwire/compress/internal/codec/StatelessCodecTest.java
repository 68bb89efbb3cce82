package io.gradwire.compress.internal.codec;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.TestTensors;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

class StatelessCodecTest {
  private final Kernels kernels = new KernelChoice("scalar", 1).open();

  @AfterEach
  void close() {
    kernels.close();
  }

  private StatelessCodec codec(String spec) {
    return CodecSpec.parse(spec).statelessCodec(kernels);
  }

  private PagedFrame encode(String spec, float... values) {
    PagedFrame run = new PagedFrame();
    codec(spec).encode(Tensor.wrap(values), 1, null, 0, run);
    return run;
  }

  private float[] roundTrip(String spec, float... values) {
    float[] out = new float[values.length];
    codec(spec).decode(encode(spec, values), Tensor.wrap(out));
    return out;
  }

  private static float largest(float[] values) {
    return (float)
        IntStream.range(0, values.length).mapToDouble(i -> Math.abs(values[i])).max().orElse(0);
  }

  @ParameterizedTest
  @CsvSource({
    "int8, 127 -2.5 3.5, 0000803f7ffe04",
    "int4, -14 5 2, 000000402901",
    "int2, 4 -2 0 2 -4, 000000c0c601",
    "sign, 2 -2 0 -4, 000000400a",
    "fp16, 1 -70000, 003c00fc",
    "bf16, 1 -2, 803f00c0"
  })
  void theBytesAreThoseOfTheFormat(String spec, String elements, String hex) {
    String[] words = elements.split(" ", -1);
    float[] values = new float[words.length];
    IntStream.range(0, words.length).forEach(i -> values[i] = Float.parseFloat(words[i]));
    assertThat(HexFormat.of().formatHex(encode(spec, values).toByteArray())).isEqualTo(hex);
  }

  @ParameterizedTest
  @CsvSource({
    "int8, 254",
    "int4, 14",
    "int2, 2",
    "sign, 1",
    "int4:rounding=stochastic, 7",
    "int2:rounding=stochastic, 1"
  })
  void theErrorIsABoundedFractionOfTheBlockMaximumAtEveryMagnitude(String spec, int fraction) {
    Random random = new Random(1);
    for (int exponent = -150; exponent <= 128; exponent++) {
      float[] values = new float[1 + random.nextInt(256)];
      for (int i = 0; i < values.length; i++) {
        float value = Math.scalb(2 * random.nextFloat() - 1, exponent);
        values[i] = i == 0 && exponent == 128 ? Float.MAX_VALUE : value;
      }
      float[] decoded = roundTrip(spec, values);
      double limit = 1.0001 * largest(values) / fraction + Float.MIN_VALUE;
      assertThat(
              IntStream.range(0, values.length)
                  .mapToDouble(i -> Math.abs((double) decoded[i] - values[i]))
                  .max()
                  .orElseThrow())
          .as("at 2^%d", exponent)
          .isLessThanOrEqualTo(limit);
    }
    assertThat(roundTrip(spec, new float[300])).containsOnly(0);
  }

  @ParameterizedTest
  @ValueSource(strings = {"int8", "int4", "int2", "int2:rounding=stochastic", "sign"})
  void feedbackLosesNothingAndStaysBoundedOnHeavyTails(String spec) {
    Random random = new Random(2);
    StatelessCodec codec = codec(spec);
    float[] residual = new float[300];
    float[] sent = new float[300];
    double[] owed = new double[300];
    PagedFrame run = new PagedFrame();
    float[] peaks = new float[2];
    for (int step = 0; step < 1000; step++) {
      float[] gradient = new float[300];
      for (int i = 0; i < 300; i++) {
        gradient[i] = i % 3 == 0 ? 0 : (float) Math.pow(2 * random.nextDouble() - 0.98, 9);
      }
      codec.encode(Tensor.wrap(gradient), 0.5f, Tensor.wrap(residual), step, run);
      codec.decode(run, Tensor.wrap(sent));
      Arrays.setAll(owed, i -> owed[i] + 0.5 * gradient[i] - sent[i]);
      peaks[step / 500] = Math.max(peaks[step / 500], largest(residual));
    }
    for (int i = 0; i < 300; i++) {
      assertThat((double) residual[i]).isCloseTo(owed[i], within(1e-4));
    }
    assertThat(peaks[1]).isLessThan(1.5f * peaks[0]).isLessThan(spec.equals("sign") ? 10 : 0.6f);
  }

  @ParameterizedTest
  @ValueSource(strings = {"int4:rounding=stochastic", "int2:rounding=stochastic"})
  void stochasticRoundingHasNoBias(String spec) {
    float[] values = {1, -0.9f, 0.03f, 0, -0.4f, 0.61f, 0.2f};
    StatelessCodec codec = codec(spec);
    List<PagedFrame> addends = Stream.generate(PagedFrame::new).limit(4000).toList();
    for (int counter = 0; counter < addends.size(); counter++) {
      codec.encode(Tensor.wrap(values), 1, null, counter, addends.get(counter));
    }
    float[] mean = new float[values.length];
    codec.decodeAndSum(addends, SumCoefficients.mean(addends.size()), Tensor.wrap(mean));
    assertThat(mean).containsExactly(values, within(spec.startsWith("int2") ? 0.025f : 0.004f));
    float[] many = TestTensors.gaussian(new Random(3), 500);
    assertThat(roundTrip(spec + ",seed=1", many)).isNotEqualTo(roundTrip(spec, many));
  }

  @ParameterizedTest
  @CsvSource({"fp16, FLOAT16", "bf16, BFLOAT16"})
  void everyHalfSurvivesAndFloatsRoundAsInATensor(String spec, DataType type) {
    ByteBuffer all = ByteBuffer.allocate(2 << 16).order(ByteOrder.LITTLE_ENDIAN);
    IntStream.range(0, 1 << 16).forEach(bits -> all.putShort(2 * bits, (short) bits));
    float[] halves = TestTensors.values(Tensor.wrap(all, type));
    halves[0x8000] = 0;
    assertThat(Arrays.equals(roundTrip(spec, halves), halves)).isTrue();

    float[] ties = new float[0x7000];
    IntStream.range(0, ties.length).forEach(i -> ties[i] = halves[i] / 2 + halves[i + 1] / 2);
    Tensor rounded = TestTensors.direct(ties.length, type);
    rounded.write(0, ties, 0, ties.length);
    assertThat(Arrays.equals(roundTrip(spec, ties), TestTensors.values(rounded))).isTrue();
  }

  @ParameterizedTest
  @ValueSource(strings = {"fp16", "bf16", "int8", "int4", "int2", "sign"})
  void whatAFormatOrATensorCannotHoldIsNotFinite(String spec) {
    for (DataType type : DataType.values()) {
      Tensor out = TestTensors.direct(3, type);
      codec(spec).decode(encode(spec, 3e38f, -1e38f, 65_520), out);
      assertThat(Float.isFinite(kernels.maxMagnitude(out)))
          .as("%s", type)
          .isEqualTo(type != DataType.FLOAT16 && !spec.equals("fp16"));
    }
    assertThat(Float.isFinite(roundTrip(spec, Float.MAX_VALUE)[0])).isEqualTo(!spec.endsWith("16"));
    for (float bad : new float[] {Float.NaN, Float.NEGATIVE_INFINITY}) {
      float[] values = new float[100];
      values[37] = bad;
      assertThat(Float.isFinite(roundTrip(spec, values)[37])).isFalse();
    }
  }

  @Test
  void aResidualKeepsWhatFp16CannotHold() {
    float[] residual = new float[2];
    float[] sent = new float[2];
    PagedFrame run = new PagedFrame();
    codec("fp16").encode(Tensor.wrap(new float[] {-1e6f, 3}), 1, Tensor.wrap(residual), 0, run);
    codec("fp16").decode(run, Tensor.wrap(sent));
    assertThat(sent).containsExactly(-65_504, 3);
    assertThat(residual).containsExactly(-1e6f + 65_504, 0);
  }

  @ParameterizedTest
  @EnumSource
  void lz4KeepsEveryBitAndIsNeverLargerThanRaw(DataType type) {
    Random random = new Random(4);
    StatelessCodec codec = codec("lz4");
    for (int length : new int[] {0, 1, 9, 5000, 300_001}) {
      for (boolean sparse : new boolean[] {false, true}) {
        byte[] bytes = new byte[length * type.bytes()];
        random.nextBytes(bytes);
        IntStream.range(0, bytes.length)
            .filter(i -> sparse && i % 400 > 40)
            .forEach(i -> bytes[i] = 0);
        byte[] back = new byte[bytes.length];
        PagedFrame run = new PagedFrame();
        codec.encode(wrap(bytes, type), 1, null, 0, run);
        codec.decode(run, wrap(back, type));
        assertThat(Arrays.mismatch(back, bytes)).as("length %d", length).isEqualTo(-1);
        assertThat(run.size())
            .isLessThanOrEqualTo(sparse && length > 9 ? bytes.length / 4 : bytes.length + 1);
      }
    }
  }

  private static Tensor wrap(byte[] bytes, DataType type) {
    return Tensor.wrap(ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN), type);
  }

  @Test
  void aDamagedLz4AddendIsNamedAndChangesNothing() {
    Random random = new Random(5);
    float[] values = new float[2000];
    IntStream.range(0, 100).forEach(i -> values[random.nextInt(2000)] = random.nextInt(9));
    PagedFrame good = encode("lz4", values);
    StatelessCodec codec = codec("lz4");
    int refused = 0;
    for (int trial = 0; trial < 1000; trial++) {
      byte[] bytes =
          Arrays.copyOf(good.toByteArray(), (int) good.size() - (trial % 9 == 0 ? 1 : 0));
      bytes[random.nextInt(bytes.length)] = (byte) random.nextInt();
      float[] out = new float[2000];
      try {
        codec.decodeAndSum(
            List.of(good, Frame.of(bytes)), SumCoefficients.mean(2), Tensor.wrap(out));
      } catch (CorruptAddendException e) {
        assertThat(e.addendIndex()).isEqualTo(1);
        assertThat(largest(out)).isZero();
        refused++;
      }
    }
    assertThat(refused).isGreaterThan(200);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "int8:block=100 | a multiple of 8",
        "sign:rounding=stochastic | it takes block, feedback, exchange",
        "fp16:block=8 | it takes feedback, exchange",
        "lz4:exchange=ring | auto, gather, owners"
      })
  void aBadOptionSaysWhatIsAllowed(String spec, String allowed) {
    assertThatThrownBy(() -> CodecSpec.parse(spec)).hasMessageContaining(allowed);
  }
}
