package io.gradwire.training;

import static io.gradwire.training.ShardedParametersTest.values;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests how quantization treats small gradients beside large ones. */
@Tag("slow")
class ShardedRoundingTest {
  private static final int LENGTH = 1536;

  private static ShardedParameters open(Communicator world, String gradients) {
    ShardingOptions options = ShardingOptions.defaults().secondCopy(false);
    return ShardedParameters.open(
        world,
        "model",
        Layout.builder().add("W", LENGTH).build(),
        Tensor.wrap(new float[LENGTH]),
        gradients == null ? options : options.gradients(Compression.parse(gradients)));
  }

  /** In each block, one element is 1. */
  private static Tensor gradient(float others) {
    float[] gradient = new float[LENGTH];
    for (int i = 0; i < LENGTH; i++) {
      gradient[i] = i % 256 == 0 ? 1 : others;
    }
    return Tensor.wrap(gradient);
  }

  private static float[] train(ShardedParameters model, Tensor gradient, int last) {
    while (model.step() < last) {
      model.reduce("W", gradient, 1);
      model.update(ShardedParametersTest::descend);
    }
    float[] weights = new float[LENGTH];
    model.gatherExact(Tensor.wrap(weights));
    return weights;
  }

  @ParameterizedTest
  @CsvSource({"int4:feedback=false,stochastic", "int8:feedback=false,stochastic", "int4,nearest"})
  void theOptionsNameTheRoundingThatGradientsGet(String spec, String rounding) {
    Compression asked = Compression.parse(spec);
    ShardingOptions options = ShardingOptions.defaults().gradients(asked);

    assertThat(
            List.of(
                options.gradients(),
                ReplicaOptions.ofSharded(options.weights(), asked).compression()))
        .allSatisfy(used -> assertThat(used.toString()).contains("rounding=" + rounding));
  }

  /** Only rank 0 has the small gradients, so the mean in its site is smaller still. */
  @ParameterizedTest
  @CsvSource({"aa,", "aaabbb,", "aaabbb,int4", "aa,'int4:feedback=false,block=32'"})
  void gradientsTwentyTimesSmallerThanANeighboursMoveTheirWeights(String sites, String spec) {
    int steps = 200;
    float[] weights =
        LocalGroup.run(
                List.of(sites.split("")),
                Map.of("GRADWIRE_THREADS", "1"),
                world -> {
                  try (ShardedParameters model = open(world, spec)) {
                    return train(model, gradient(world.rank() == 0 ? 0.05f : 0), steps);
                  }
                })
            .get(0);
    double[] small =
        IntStream.range(0, LENGTH)
            .filter(i -> i % 256 != 0)
            .mapToDouble(i -> -weights[i])
            .toArray();
    double expected = steps * 0.05 / sites.length();
    assertThat(Arrays.stream(small).min().orElseThrow()).isPositive();
    assertThat(Arrays.stream(small).average().orElseThrow())
        .isCloseTo(expected, within(expected / 50));
    assertThat(weights[0]).isCloseTo(-steps, within(0.01f));
  }

  @Test
  void aResumeRoundsAsTheUninterruptedRunDid(@TempDir Path folder) {
    List<String> sites = List.of("a", "a", "b", "b");
    List<float[]> straight =
        LocalGroup.run(
            sites,
            Map.of(),
            world -> {
              try (ShardedParameters model = open(world, null)) {
                train(model, gradient(0.05f), 3);
                model.save(folder);
                return train(model, gradient(0.05f), 6);
              }
            });
    LocalGroup.run(
        sites,
        Map.of(),
        world -> {
          try (ShardedParameters model = open(world, null)) {
            assertThat(model.resume(folder)).isTrue();
            return assertThat(train(model, gradient(0.05f), 6)).isEqualTo(straight.get(0));
          }
        });
  }

  @Test
  void aShortBatchLeavesTheResidualForTheNextFullOne() {
    LocalGroup.run(
        2,
        world -> {
          try (ShardedParameters model = open(world, "int4")) {
            Tensor zeros = Tensor.wrap(new float[LENGTH]);
            model.reduce("W", world.rank() == 0 ? gradient(0.05f) : zeros, 64);
            double arrived = values(model.gradient("W"))[1];
            for (int weight : new int[] {1, 64, 64}) {
              model.reduce("W", zeros, world.rank() == 0 ? weight : 64);
              arrived += values(model.gradient("W"))[1];
            }
            return assertThat(arrived).isCloseTo(0.025, within(0.001));
          }
        });
  }
}
