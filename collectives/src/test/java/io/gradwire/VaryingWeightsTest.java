package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.IntToDoubleFunction;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Reducers whose ranks' weights change from step to step, as token counts do. */
class VaryingWeightsTest {
  private static final Layout LAYOUT = Layout.builder().add("w", 12, 10).build();
  private static final int LENGTH = (int) LAYOUT.length();
  private static final Map<String, String> ONE_THREAD = Map.of("GRADWIRE_THREADS", "1");

  /**
   * Returns the mean of the result's elements for each step. All elements of a gradient have the
   * same value.
   */
  private static double[] results(
      Communicator world, String spec, double[] weights, IntToDoubleFunction gradients) {
    double[] means = new double[weights.length];
    try (GradientReducer reducer = world.reducer(spec, LAYOUT, Compression.parse(spec))) {
      float[] gradient = new float[LENGTH];
      for (int step = 0; step < weights.length; step++) {
        Arrays.fill(gradient, (float) gradients.applyAsDouble(step));
        reducer.reduce(Tensor.wrap(gradient), weights[step]);
        means[step] = IntStream.range(0, LENGTH).mapToDouble(i -> gradient[i]).sum() / LENGTH;
      }
    }
    return means;
  }

  private static double[] logNormal(int seed, int steps) {
    Random random = new Random(seed);
    return IntStream.range(0, steps).mapToDouble(i -> Math.exp(random.nextGaussian())).toArray();
  }

  @ParameterizedTest
  @ValueSource(strings = {"....", "aabb"})
  void codecsThatSendTheWholeGradientGiveTheWeightedMeanInEveryStep(String sites) {
    LocalGroup.run(
        CollectivePropertiesTest.sites(sites),
        ONE_THREAD,
        world -> {
          double[] weights = logNormal(world.rank(), 20);
          IntToDoubleFunction gradients = step -> 1 + world.rank() + step % 3;
          double[] exact = results(world, "none", weights, gradients);
          for (String exchange : List.of("exchange=gather", "exchange=owners")) {
            for (String codec :
                List.of(
                    "lz4:",
                    "fp16:feedback=true,",
                    "int8:",
                    "int4:",
                    "int2:",
                    "sign:",
                    "topk:density=1,bits=16,",
                    "powersgd:rank=1,")) {
              assertThat(results(world, codec + exchange, weights, gradients))
                  .as(codec + exchange)
                  .containsExactly(exact, within(0.05));
            }
          }
          return 0;
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"int8", "sign; w=int4"})
  void gradientsOfOneGiveOneThroughDropsOutliersAndIdleRanks(String spec) {
    LocalGroup.run(
        2,
        world -> {
          double idle = 16 * world.rank();
          double[] weights = {64, 64, 1, 16, 16, 16, 10_000, 16, idle, idle, 16};
          for (double result : results(world, spec, weights, step -> 1)) {
            assertThat(result).isCloseTo(1, within(1e-6));
          }
          return 0;
        });
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "topk:density=0.05",
        "topk:density=0.05,exchange=owners",
        "dgc:density=0.05,momentum=0.5"
      })
  void sparseCodecsTakeStepsAsLongAsUnderSteadyWeights(String spec) {
    LocalGroup.run(
        4,
        ONE_THREAD,
        world -> {
          double[] steady = new double[300];
          Arrays.fill(steady, 1);
          double expected = Arrays.stream(results(world, spec, steady, step -> 1)).sum();
          double[] varying = results(world, spec, logNormal(world.rank(), 300), step -> 1);
          return assertThat(Arrays.stream(varying).sum() / expected).isCloseTo(1, within(0.04));
        });
  }

  @Test
  void aGradientThatWaitsInTheResidualKeepsTheWeightOfItsBatch() {
    LocalGroup.run(
        2,
        world -> {
          // The ranks alternate between a batch of 3 with a gradient of 1, and a batch of 1 with a
          // gradient of 5.
          double[] weights =
              IntStream.range(0, 400).mapToDouble(i -> 1 + (i + world.rank()) % 2 * 2).toArray();
          double[] means =
              results(world, "topk:density=0.025", weights, step -> weights[step] == 3 ? 1 : 5);
          return assertThat(Arrays.stream(means, 200, 400).sum() / 200).isCloseTo(2, within(0.1));
        });
  }
}
