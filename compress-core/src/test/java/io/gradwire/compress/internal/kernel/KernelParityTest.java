package io.gradwire.compress.internal.kernel;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.TestTensors;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Compares the scalar and SIMD kernels. The build runs it at two vector widths, and it repeats
 * enough for the JIT to compile the loops.
 */
class KernelParityTest {
  private static final float[] EDGE_CASES = {
    0f, -0f, 1, -1, Float.MIN_VALUE, Float.MIN_NORMAL, -1.2e-38f, 1e30f
  };
  private static final float[] NON_FINITE = {
    Float.NaN, Float.intBitsToFloat(0xffc00123), Float.POSITIVE_INFINITY, Float.NEGATIVE_INFINITY
  };

  private final Kernels scalar = new KernelChoice("scalar", 1).open();
  private final Kernels vector = new KernelChoice("vector", 4).open();

  @AfterEach
  void close() {
    scalar.close();
    vector.close();
  }

  private static float[] withSpecialValues(Random random, int length, float[] specials) {
    float[] values = TestTensors.gaussian(random, length);
    for (int i = 0; i < length / 4; i++) {
      values[random.nextInt(length)] = specials[random.nextInt(specials.length)];
    }
    return values;
  }

  private static int length(int seed, Random random) {
    return seed % 100 == 50 ? 2_100_001 : 1 + random.nextInt(5000);
  }

  @Test
  void accumulationGivesTheSameBits() {
    for (int seed = 0; seed < 300; seed++) {
      Random random = new Random(seed);
      int length = length(seed, random);
      Tensor gradient =
          TestTensors.scattered(random, withSpecialValues(random, length, EDGE_CASES));
      MomentumUpdate update = new MomentumUpdate(random.nextFloat(), 0.9f, random.nextBoolean());
      int k = 1 + random.nextInt(Math.min(length, 3000));
      boolean momentum = seed % 3 != 0;
      assertSame(
          seed,
          kernels -> {
            Tensor u = kernels.allocate(length);
            Tensor v = kernels.allocate(length);
            Tensor sent = kernels.allocate(length);
            SparseVector selected = new SparseVector();
            for (int step = 0; step < 3; step++) {
              kernels.accumulateAndSelect(gradient, update, momentum ? u : null, v, k, 0, selected);
              kernels.subtractAndMask(selected, v, u);
            }
            kernels.sumSparse(
                List.of(selected, selected), SumCoefficients.mean(new double[] {1, 6}, 7), sent);
            float[] norms = {kernels.maxMagnitude(v), (float) kernels.sumOfSquares(v)};
            return Tensor.concat(List.of(u, v, sent, Tensor.wrap(norms)));
          });
    }
  }

  @Test
  void aMultithreadedSubtractionGivesTheSameBits() {
    int length = 100_003;
    Tensor gradient = Tensor.wrap(TestTensors.gaussian(new Random(0), length));
    assertSame(
        0,
        kernels -> {
          Tensor u = kernels.allocate(length);
          Tensor v = kernels.allocate(length);
          SparseVector sent = new SparseVector();
          kernels.accumulateAndSelect(
              gradient, new MomentumUpdate(1, 0.9f, false), u, v, length / 3, 0, sent);
          sent.setValue(sent.size() - 1, 100);
          float[] left = {kernels.subtractAndMask(sent, v, u)};
          return Tensor.concat(List.of(u, v, Tensor.wrap(left)));
        });
  }

  @Test
  void sumsGiveTheSameBitsEvenOfNaN() {
    for (int seed = 0; seed < 300; seed++) {
      Random random = new Random(seed);
      int length = length(seed, random);
      List<Tensor> addends =
          Stream.of(EDGE_CASES, NON_FINITE, NON_FINITE)
              .map(
                  specials ->
                      TestTensors.scattered(random, withSpecialValues(random, length, specials)))
              .toList();
      assertSame(
          seed,
          kernels -> {
            Tensor out = kernels.allocate(2L * length);
            kernels.sum(
                addends, SumCoefficients.mean(new double[] {3, 64, 64}, 131), out.slice(0, length));
            kernels.maxOrMin(addends, length % 2 == 0, out.slice(length, length));
            return out;
          });
    }
  }

  @Test
  void quantizationGivesTheSameBytesResidualsAndSums() {
    Quantizer.Format[] formats = Quantizer.Format.values();
    for (int seed = 0; seed < 300; seed++) {
      Random random = new Random(seed);
      int length = seed % 100 == 50 ? 1_100_001 : 1 + random.nextInt(5000);
      float[] values =
          withSpecialValues(random, length, seed % 5 == 1 ? EDGE_CASES : new float[] {0, -0f});
      float size = Math.scalb(1f, seed % 5 == 2 ? random.nextInt(270) - 145 : -random.nextInt(20));
      IntStream.range(0, length).forEach(i -> values[i] *= size);
      if (seed % 7 == 0) {
        values[random.nextInt(length)] = NON_FINITE[random.nextInt(NON_FINITE.length)];
      }
      Tensor x = TestTensors.scattered(random, values);
      int block = 8 * (1 + random.nextInt(seed % 11 == 0 ? 600 : 40));
      Quantizer quantizer =
          new Quantizer(formats[seed % formats.length], block, random.nextBoolean());
      List<byte[]> runs = new ArrayList<>();
      assertSame(seed, kernels -> quantizeTwice(kernels, quantizer, x, runs));
      assertThat(Arrays.mismatch(runs.get(1), runs.get(0))).as("seed %d", seed).isEqualTo(-1);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"FP16", "BF16"})
  void backendsAgreeOnEveryHalfFloatAndEveryRoundingTie(Quantizer.Format format) {
    Quantizer quantizer = new Quantizer(format, 8, false);
    ByteBuffer all = ByteBuffer.allocate(2 << 16);
    IntStream.range(0, 1 << 16).forEach(bits -> all.putShort((short) bits));
    List<FrameSlice> run = List.of(FrameSlice.of(Frame.of(all.array())));
    float[] ties = new float[1 << 17];
    IntStream.range(0, ties.length)
        .forEach(
            i ->
                ties[i] =
                    Float.intBitsToFloat(
                        (format == Quantizer.Format.FP16
                            ? 0x32000000 + (i << 12)
                            : (i / 3) << 15)));
    assertSame(
        0,
        kernels -> {
          Tensor wide = kernels.allocate(1 << 16);
          kernels.sumQuantized(run, quantizer, SumCoefficients.times(1), wide);
          return Tensor.concat(
              List.of(
                  wide, quantizeTwice(kernels, quantizer, Tensor.wrap(ties), new ArrayList<>())));
        });
  }

  /**
   * Quantizes without and with feedback. Returns the sum and the residual, whose NaN payloads may
   * differ.
   */
  private static Tensor quantizeTwice(
      Kernels kernels, Quantizer quantizer, Tensor x, List<byte[]> runs) {
    long size = quantizer.bytes(x.length());
    PagedFrame frame = new PagedFrame();
    frame.resize(2 * size);
    List<FrameSlice> addends =
        List.of(new FrameSlice(frame, 0, size), new FrameSlice(frame, size, size));
    Tensor residual = kernels.allocate(x.length());
    Tensor sum = kernels.allocate(x.length());
    kernels.quantize(x, 1, null, quantizer, 1, addends.get(0));
    kernels.quantize(x, 0.7f, residual, quantizer, 2, addends.get(1));
    kernels.sumQuantized(addends, quantizer, SumCoefficients.mean(new double[] {1, 6}, 7), sum);
    kernels.sum(List.of(residual), SumCoefficients.times(1), residual);
    runs.add(frame.toByteArray());
    return Tensor.concat(List.of(sum, residual));
  }

  private void assertSame(int seed, Function<Kernels, Tensor> pass) {
    int[] expected = TestTensors.bits(TestTensors.values(pass.apply(scalar)));
    int[] actual = TestTensors.bits(TestTensors.values(pass.apply(vector)));
    assertThat(Arrays.mismatch(actual, expected))
        .as("first difference, seed %d", seed)
        .isEqualTo(-1);
  }

  @ParameterizedTest
  @ValueSource(strings = {"ascending", "descending", "three values", "sawtooth"})
  void selectionEqualsAStableSortOnHardInputs(String shape) {
    float[] values = new float[1_100_000];
    for (int i = 0; i < values.length; i++) {
      values[i] =
          switch (shape) {
            case "ascending" -> i + 1;
            case "descending" -> i - values.length;
            case "three values" -> i % 3 - 1.5f;
            default -> i % 1001 * Float.MIN_VALUE;
          };
    }
    long[] expected =
        IntStream.range(0, values.length)
            .boxed()
            .sorted(Comparator.comparing(i -> -Math.abs(values[i])))
            .limit(3000)
            .mapToLong(i -> i)
            .sorted()
            .toArray();
    for (Kernels kernels : List.of(scalar, vector)) {
      SparseVector found = new SparseVector();
      kernels.select(Tensor.wrap(values), 3000, 0, found);
      assertThat(IntStream.range(0, found.size()).mapToLong(found::index).toArray())
          .isEqualTo(expected);
    }
  }

  @Test
  void twoAddendsSumAsTheGeneralRuleSaysAlsoInPlace() {
    float[] divisors = {1, 2, 3, 0.5f, -2, 0x1p-126f, 0x1p126f, 0x1p127f, Float.MIN_VALUE};
    for (int seed = 0; seed < 300; seed++) {
      Random random = new Random(seed);
      int length = 1 + random.nextInt(5000);
      float[] x = withSpecialValues(random, length, EDGE_CASES);
      float[] y = withSpecialValues(random, length, seed % 2 == 0 ? EDGE_CASES : NON_FINITE);
      SumCoefficients coefficients =
          seed % 5 == 0
              ? SumCoefficients.mean(new double[] {1, 3}, 4)
              : SumCoefficients.sum(2, divisors[seed % divisors.length]);
      float[] expected = new float[length];
      for (int i = 0; i < length; i++) {
        float sum = coefficients.coefficient(0) * x[i] + coefficients.coefficient(1) * y[i];
        expected[i] = Float.isNaN(sum) ? Float.NaN : sum / coefficients.divisor();
      }
      for (Kernels kernels : List.of(scalar, vector)) {
        List<Tensor> addends =
            List.of(
                TestTensors.scattered(random, x.clone()), TestTensors.scattered(random, y.clone()));
        Tensor out = addends.get(random.nextInt(2));
        kernels.sum(addends, coefficients, out);
        assertThat(
                Arrays.mismatch(
                    TestTensors.bits(TestTensors.values(out)), TestTensors.bits(expected)))
            .as("first difference, seed %d", seed)
            .isEqualTo(-1);
      }
    }
  }

  @Test
  void aMeanOfHugeValuesDoesNotOverflow() {
    float[] out = new float[1];
    Tensor huge = Tensor.wrap(new float[] {0x1p127f});
    vector.sum(List.of(huge, huge, huge), SumCoefficients.mean(3), Tensor.wrap(out));
    assertThat(out).containsExactly(0x1p127f);
  }

  @Test
  void badSettingsNameTheVariable() {
    assertThatThrownBy(() -> KernelChoice.from(Map.of("GRADWIRE_KERNELS", "simd")))
        .hasMessageContaining("GRADWIRE_KERNELS is \"simd\"");
    assertThatThrownBy(() -> KernelChoice.from(Map.of("GRADWIRE_THREADS", "0")))
        .hasMessageContaining("GRADWIRE_THREADS is \"0\"");
  }
}
