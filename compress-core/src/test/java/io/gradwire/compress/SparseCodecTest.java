package io.gradwire.compress;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.internal.frame.CodecFrameHeader;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class SparseCodecTest {
  /** A direct implementation of the equations of Deep Gradient Compression, with a full sort. */
  private static final class ReferenceDgc {
    private final float[] u;
    private final float[] v;
    private final boolean nesterov;
    private final boolean masking;

    ReferenceDgc(int length, boolean nesterov, boolean masking) {
      u = new float[length];
      v = new float[length];
      this.nesterov = nesterov;
      this.masking = masking;
    }

    float[] step(float[] g, int k) {
      for (int i = 0; i < g.length; i++) {
        u[i] = nesterov ? 0.9f * (u[i] + g[i]) : 0.9f * u[i] + g[i];
        v[i] = nesterov ? v[i] + u[i] + g[i] : v[i] + u[i];
      }
      float[] sent = new float[g.length];
      List<Integer> largest =
          IntStream.range(0, g.length)
              .boxed()
              .sorted(Comparator.comparing(i -> -Math.abs(v[i])))
              .limit(k)
              .toList();
      for (int i : largest) {
        sent[i] = v[i];
        v[i] = 0;
        u[i] = masking ? 0 : u[i];
      }
      return sent;
    }
  }

  @ParameterizedTest
  @CsvSource({"false,false", "false,true", "true,false", "true,true"})
  void followsTheEquationsBitForBitAsTheGradientGrowsAndShrinks(boolean nesterov, boolean masking) {
    Random random = new Random(1);
    ReferenceDgc reference = new ReferenceDgc(9001, nesterov, masking);
    String spec =
        String.format(
            Locale.ROOT,
            "dgc:density=0.01,bits=32,momentum=0.9,nesterov=%s,masking=%s",
            nesterov,
            masking);
    try (Compressor compressor = TestTensors.compressor(spec, 9001)) {
      for (int step = 0; step < 40; step++) {
        float[] gradient = TestTensors.gaussian(random, 9001);
        for (int i = 0; step % 10 == 3 && i < 91; i++) {
          gradient[i * 7] *= 1000;
        }
        assertThat(TestTensors.step(compressor, gradient))
            .as("step %d", step)
            .isEqualTo(reference.step(gradient, 91));
      }
    }
  }

  @Test
  void ofAMillionEqualValuesTheFirstKAreSent() {
    float[] ones = new float[1_100_000];
    Arrays.fill(ones, -1);
    try (Compressor compressor = TestTensors.compressor("topk:density=0.001", ones.length)) {
      assertThat(TestTensors.nonZero(TestTensors.step(compressor, ones)))
          .isEqualTo(IntStream.range(0, 1100).toArray());
      assertThat(TestTensors.nonZero(TestTensors.step(compressor, ones)))
          .isEqualTo(IntStream.range(1100, 2200).toArray());
    }
  }

  @ParameterizedTest
  @CsvSource({"0.07, 100, 7", "0.01, 2305, 24", "1e-9, 7, 1", "1, 7, 7"})
  void kIsTheCeilingOfDensityTimesLength(String density, int length, int k) {
    try (Compressor compressor = TestTensors.compressor("topk:density=" + density, length)) {
      assertThat(
              TestTensors.nonZero(
                  TestTensors.step(compressor, TestTensors.gaussian(new Random(2), length))))
          .hasSize(k);
    }
  }

  @Test
  void aGradientOfZerosCostsAlmostNothing() {
    try (Compressor compressor = TestTensors.compressor("dgc:momentum=0.9", 100_000)) {
      assertThat(compressor.compress(Tensor.wrap(new float[100_000])).size()).isLessThan(20);
      assertThat(TestTensors.step(compressor, new float[100_000])).containsOnly(0);
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {32, 16, 8, 4, 2})
  void whatRoundingDropsIsSentLater(int bits) {
    Random random = new Random(bits);
    double[] owed = new double[500];
    try (Compressor compressor = TestTensors.compressor("topk:density=0.1,bits=" + bits, 500)) {
      for (int step = 0; step < 1000; step++) {
        float[] gradient = step < 20 ? TestTensors.gaussian(random, 500) : new float[500];
        gradient[step % 500] *= 30;
        float[] sent = TestTensors.step(compressor, gradient);
        for (int i = 0; i < 500; i++) {
          owed[i] += (double) gradient[i] - sent[i];
        }
      }
    }
    assertThat(Arrays.stream(owed).map(Math::abs).max().orElseThrow()).isLessThan(2e-5);
  }

  @ParameterizedTest
  @ValueSource(ints = {16, 8, 4, 2})
  void roundingErrorIsSmallerThanTheInputOverAnyRange(int bits) {
    for (int seed = 0; seed < 200; seed++) {
      Random random = new Random(seed);
      float[] gradient = TestTensors.gaussian(random, 1 + random.nextInt(300));
      int octaves = 1 + random.nextInt(120);
      for (int i = 0; i < gradient.length; i++) {
        gradient[i] = Math.scalb(gradient[i], random.nextInt(2 * octaves) - octaves);
      }
      try (Compressor compressor =
          TestTensors.compressor("topk:density=1,bits=" + bits, gradient.length)) {
        float[] sent = TestTensors.step(compressor, gradient);
        double given =
            IntStream.range(0, sent.length).mapToDouble(i -> Math.pow(gradient[i], 2)).sum();
        double left =
            IntStream.range(0, sent.length)
                .mapToDouble(i -> Math.pow(gradient[i] - sent[i], 2))
                .sum();
        assertThat(left).as("seed %d", seed).isLessThan(given * 0.6);
      }
    }
  }

  @ParameterizedTest
  @ValueSource(
      floats = {Float.NaN, Float.POSITIVE_INFINITY, Float.NEGATIVE_INFINITY, Float.MAX_VALUE})
  void aRejectedGradientChangesNoState(float nonFinite) {
    Random random = new Random(3);
    String spec = "dgc:momentum=0.9,nesterov=true,warmup=5,scope=tensor";
    Layout layout = Layout.builder().add("a", 500).add("b", 501).build();
    try (Compressor poisoned = Compression.parse(spec).compressor(layout);
        Compressor clean = Compression.parse(spec).compressor(layout)) {
      for (int at : new int[] {0, 499, 700, 1000}) {
        float[] bad = TestTensors.gaussian(random, 1001);
        bad[at] = nonFinite;
        assertThatThrownBy(() -> poisoned.compress(Tensor.wrap(bad)))
            .isInstanceOf(NonFiniteException.class);
        float[] good = TestTensors.gaussian(random, 1001);
        assertThat(TestTensors.step(poisoned, good)).isEqualTo(TestTensors.step(clean, good));
      }
    }
  }

  @Test
  void finiteGradientsCannotOverflowTheResidual() {
    try (Compressor compressor = TestTensors.compressor("topk:density=0.5", 2)) {
      assertThat(TestTensors.step(compressor, 3e38f, 2e38f)).containsExactly(3e38f, 0);
      assertThatThrownBy(() -> TestTensors.step(compressor, 0, 2e38f))
          .hasMessageContaining("overflow");
      assertThat(TestTensors.step(compressor, 1, 0)).containsExactly(0, 2e38f);
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {32, 16, 4})
  void whatASixteenBitTensorCannotHoldWaitsInTheResidual(int bits) {
    Tensor tensor = TestTensors.direct(2, DataType.FLOAT16);
    float[] total = new float[2];
    try (Compressor compressor = TestTensors.compressor("topk:density=0.5,bits=" + bits, 2)) {
      for (int step = 0; step < 12; step++) {
        tensor.write(0, step < 2 ? new float[] {49_152, -49_152} : new float[2], 0, 2);
        compressor.decompress(compressor.compress(tensor), tensor);
        total[0] += TestTensors.values(tensor)[0];
        total[1] += TestTensors.values(tensor)[1];
      }
    }
    assertThat(total).containsExactly(98_304, -98_304);
  }

  @Test
  void warmUpLowersTheDensityExponentiallyFromAQuarter() {
    Random random = new Random(4);
    try (Compressor compressor = TestTensors.compressor("topk:density=0.0025,warmup=2", 10_001)) {
      assertThat(
              IntStream.range(0, 4)
                  .map(
                      i ->
                          TestTensors.nonZero(
                                  TestTensors.step(
                                      compressor, TestTensors.gaussian(random, 10_001)))
                              .length))
          .containsExactly(2501, 251, 26, 26);
    }
  }

  @Test
  void clippingScalesOnlyGradientsOverTheLimit() {
    try (Compressor compressor = TestTensors.compressor("topk:density=1,clip=2.5", 2)) {
      assertThat(TestTensors.step(compressor, 3, -4)).containsExactly(1.5f, -2);
      assertThat(TestTensors.step(compressor, 1, 2)).containsExactly(1, 2);
      assertThat(TestTensors.step(compressor, 0, 0x1p100f)).containsExactly(0, 2.5f);
    }
  }

  @Test
  void scopeChoosesBetweenGlobalAndPerPartTopK() {
    Layout layout = Layout.builder().add("loud", 2).add("quiet", 2).build();
    try (Compressor whole = Compression.parse("topk:density=0.5").compressor(layout);
        Compressor each = Compression.parse("topk:density=0.5,scope=tensor").compressor(layout)) {
      assertThat(TestTensors.step(whole, 9, 8, 1, 2)).containsExactly(9, 8, 0, 0);
      assertThat(TestTensors.step(each, 9, 8, 1, 2)).containsExactly(9, 0, 0, 2);
    }
  }

  @Test
  void indexesTakeCloseToTheirEntropy() {
    try (Compressor compressor = TestTensors.compressor("topk:density=0.001,bits=16", 1_000_000)) {
      Frame frame =
          compressor.compress(Tensor.wrap(TestTensors.gaussian(new Random(5), 1_000_000)));
      assertThat((frame.size() - CodecFrameHeader.BYTES) * 8 / 1000.0 - 16).isBetween(11.3, 11.7);
    }
  }

  /** Users may store frames, so these bytes must always decode to these values. */
  @Test
  void versionOneFramesStayReadable() {
    float[] gradient = new float[40];
    gradient[3] = 1;
    gradient[17] = -4;
    gradient[39] = 1;
    String stored = "010000004075f52b9a9999999999b93f1bceb20000803f000000010c";
    try (Compressor compressor = TestTensors.compressor("topk:density=0.1,bits=2", 40)) {
      assertThat(HexFormat.of().formatHex(compressor.compress(Tensor.wrap(gradient)).toByteArray()))
          .isEqualTo(stored);
      float[] decoded = new float[40];
      compressor.decompress(Frame.of(HexFormat.of().parseHex(stored)), Tensor.wrap(decoded));
      assertThat(decoded).isEqualTo(gradient);
    }
  }
}
