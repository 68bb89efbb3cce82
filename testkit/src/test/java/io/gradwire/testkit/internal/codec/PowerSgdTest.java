package io.gradwire.testkit.internal.codec;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.offset;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.testkit.internal.codec.CodecTestExchange.Route;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class PowerSgdTest {
  /** A sum of outer products, in row-major order. */
  private static float[] lowRank(int rows, int columns, int rank) {
    SplittableRandom random = new SplittableRandom(rank);
    float[] matrix = new float[rows * columns];
    for (int term = 0; term < rank; term++) {
      double[] left = random.doubles(rows, -1, 1).toArray();
      double[] right = random.doubles(columns, -1, 1).toArray();
      for (int i = 0; i < matrix.length; i++) {
        matrix[i] += (float) (left[i / columns] * right[i % columns]);
      }
    }
    return matrix;
  }

  private static float[] step(CodecTestExchange group, float[] gradient) {
    List<Tensor> gradients =
        Stream.generate(() -> Tensor.wrap(gradient.clone())).limit(group.size()).toList();
    group.step(gradients, Route.GATHER);
    return CodecTestInputs.values(gradients.get(0));
  }

  private static double relativeError(float[] actual, float[] expected) {
    return Math.sqrt(
        IntStream.range(0, actual.length)
                .mapToDouble(i -> Math.pow(actual[i] - expected[i], 2))
                .sum()
            / IntStream.range(0, actual.length).mapToDouble(i -> Math.pow(expected[i], 2)).sum());
  }

  static List<Layout> layoutsOf60RowsOf2100() {
    return List.of(
        Layout.builder().add("m", 60, 2100).build(),
        Layout.builder().add("m", 1, 60, 21, 10, 10).build(),
        Layout.builder().addColumnMajor("m", Layout.Kind.COMPRESSED, 2100, 60).build());
  }

  @ParameterizedTest
  @MethodSource("layoutsOf60RowsOf2100")
  void aMatrixOfLowRankArrivesWholeInOneStep(Layout layout) {
    for (int rank : new int[] {1, 3}) {
      float[] matrix = lowRank(60, 2100, rank);
      try (CodecTestExchange group = new CodecTestExchange("powersgd:rank=3", layout, 2)) {
        assertThat(relativeError(step(group, matrix), matrix)).isLessThan(1e-4);
        assertThat(group.maxBytesSent()).isEqualTo(4 * 3 * (60 + 2100));
      }
    }
  }

  @Test
  void theWarmStartFindsTheLargestDirectionEvenAfterZeros() {
    Layout layout = Layout.builder().add("m", 50, 70).build();
    float[] signal = lowRank(50, 70, 1);
    SplittableRandom random = new SplittableRandom(1);
    try (CodecTestExchange group = new CodecTestExchange("powersgd:rank=1", layout, 1)) {
      assertThat(step(group, new float[3500])).containsOnly(0f);
      float[] result = signal;
      for (int step = 0; step < 6; step++) {
        float[] noisy = CodecTestInputs.gaussian(random, layout);
        IntStream.range(0, noisy.length).forEach(i -> noisy[i] = signal[i] + noisy[i] / 20);
        result = step(group, noisy);
      }
      // Without the warm start, the error would be several times this bound.
      assertThat(relativeError(result, signal)).isLessThan(0.12);
    }
  }

  @Test
  void aFlatLayoutFoldsAndABiasGoesDense() {
    try (CodecTestExchange flat = new CodecTestExchange("powersgd:rank=1", Layout.flat(10_007), 1);
        CodecTestExchange model =
            new CodecTestExchange(
                "powersgd:rank=1",
                Layout.builder().add("w", 30, 40).add("b", 1024).add("thin", 100, 2).build(),
                1)) {
      assertThat(flat.codec(0).estimatedBytes(0, DataType.FLOAT32)).isEqualTo(4 * (105 + 96));
      assertThat(model.codec(0).estimatedBytes(0, DataType.FLOAT32))
          .isEqualTo(4 * (70 + 1024 + 200));
    }
  }

  @Test
  void aJoinerDecodesTheSameBitsWithNoStateAndNothingChangesBeforeTheCommit() {
    Layout layout = CodecTestInputs.layout(100);
    SplittableRandom random = new SplittableRandom(2);
    try (CodecTestExchange group = new CodecTestExchange("powersgd", layout, 2);
        CodecTestExchange joiner = new CodecTestExchange("powersgd", layout, 2)) {
      group.step(CodecTestInputs.gradients(random, layout, 2), Route.GATHER);
      List<Tensor> gradients = CodecTestInputs.gradients(random, layout, 2);
      group.step(gradients, Route.GATHER);
      byte[] state = group.saveState(0).toByteArray();
      group.codec(0).begin(gradients.get(1), new StatefulCodec.StepParams(2, 1, 2, 0));
      group.codec(0).beginAttempt(2, 0, gradients.get(1));
      float[] decoded = new float[(int) layout.length()];
      joiner.codec(1).beginAttempt(2, 1, Tensor.wrap(decoded));
      for (int chunk = 0; chunk < group.codec(0).chunks().size(); chunk++) {
        joiner.chunk(1, chunk).decodeAndSum(group.received(chunk), SumCoefficients.mean(2));
        group.chunk(0, chunk).encode(new PagedFrame());
        group.chunk(0, chunk).decodeAndSum(group.received(chunk), SumCoefficients.mean(2));
      }
      assertThat(decoded).isEqualTo(CodecTestInputs.values(gradients.get(0)));
      assertThat(group.saveState(0).toByteArray()).isEqualTo(state);
    }
  }

  @Test
  void aGradientWhoseProductsCouldOverflowIsRefused() {
    float[] huge = new float[10_000];
    Arrays.fill(huge, 1e37f);
    try (CodecTestExchange group = new CodecTestExchange("powersgd", Layout.flat(10_000), 1)) {
      assertThatThrownBy(() -> step(group, huge))
          .isInstanceOf(NonFiniteException.class)
          .hasMessageContaining("could overflow");
      Arrays.fill(huge, 1e35f);
      assertThat(step(group, huge)[0]).isCloseTo(1e35f, offset(1e34f));
    }
  }
}
