package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.GroupCommunicator;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.assertj.core.data.Offset;
import org.assertj.core.data.Percentage;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Reducers whose steps are exchanged in chunks: through owners, and through sites. */
@Tag("slow")
class RoutedReducerTest {
  private static final Layout LAYOUT =
      Layout.builder()
          .add("w", 61, 83)
          .add("b", Layout.Kind.DENSE, 7)
          .add("mean", Layout.Kind.STATISTIC, 5)
          .add("old", Layout.Kind.FROZEN, 3)
          .build();
  private static final int LENGTH = (int) LAYOUT.length();
  private static final int GRADIENTS = 61 * 83 + 7;
  private static final List<String> SPECS =
      List.of(
          "none",
          "lz4",
          "fp16",
          "int8",
          "int4:exchange=owners",
          "int2:exchange=owners",
          "sign",
          "topk:density=0.1,exchange=owners",
          "topk:density=0.1,bits=4",
          "powersgd:rank=8",
          "powersgd:rank=8,exchange=owners");

  /** With the same gradient in every step, error feedback makes the mean result converge to it. */
  @ParameterizedTest
  @CsvSource({".,1", "...,3", "aabb,3", "ab.ab,5"})
  void resultsAreTheSameEverywhereAndAddUpToTheWeightedMean(String bulkMessages, int minMembers) {
    int steps = 60;
    int size = bulkMessages.length();
    List<List<Integer>> hashes =
        LocalGroup.run(
            CollectivePropertiesTest.sites(bulkMessages),
            Map.of("GRADWIRE_MIN_MEMBERS", "" + minMembers, "GRADWIRE_THREADS", "1"),
            world -> {
              List<Integer> seen = new ArrayList<>();
              for (String spec : SPECS) {
                double[] mean = new double[LENGTH];
                try (GradientReducer reducer =
                    world.reducer(spec, LAYOUT, Compression.parse(spec))) {
                  float[] given = LocalGroup.gaussian(world.rank(), LENGTH);
                  for (int step = 0; step < steps; step++) {
                    float[] gradient = given.clone();
                    reducer.reduce(Tensor.wrap(gradient), weight(world.rank()));
                    seen.add(Arrays.hashCode(gradient));
                    Arrays.setAll(mean, i -> mean[i] + gradient[i] / steps);
                  }
                }
                check(spec, mean, size);
              }
              return seen;
            });
    assertThat(hashes).allSatisfy(each -> assertThat(each).isEqualTo(hashes.get(0)));
  }

  private static int weight(int rank) {
    return rank == 2 ? 0 : 1 + rank;
  }

  private static void check(String spec, double[] mean, int size) {
    List<Integer> contributors =
        IntStream.range(0, size).filter(rank -> weight(rank) > 0).boxed().toList();
    int total = contributors.stream().mapToInt(RoutedReducerTest::weight).sum();
    double[] expected = new double[LENGTH];
    for (int rank : contributors) {
      float[] given = LocalGroup.gaussian(rank, LENGTH);
      for (int i = 0; i < GRADIENTS + 5; i++) {
        expected[i] +=
            given[i] * (i < GRADIENTS ? (double) weight(rank) / total : 1.0 / contributors.size());
      }
    }
    double error = 0;
    double norm = 0;
    for (int i = 0; i < LENGTH; i++) {
      error += Math.pow(mean[i] - expected[i], 2);
      norm += Math.pow(expected[i], 2);
      if (i >= 61 * 83) {
        assertThat(mean[i])
            .as("%s, element %d", spec, i)
            .isCloseTo(expected[i], Offset.offset(1e-5));
      }
    }
    double allowed =
        spec.matches("none|lz4")
            ? 1e-6
            : spec.matches("(fp16|int8).*") ? 1e-3 : spec.startsWith("int4") ? 0.01 : 0.3;
    assertThat(Math.sqrt(error / norm)).as(spec).isLessThan(allowed);
  }

  private static long bytesOf(List<String> sites, String spec, int length, boolean betweenSites) {
    return LocalGroup.run(
            sites,
            Map.of("GRADWIRE_THREADS", "1"),
            world -> {
              GradientReducer reducer =
                  world.reducer("m", Layout.flat(length), Compression.parse(spec));
              long sent =
                  reducer
                      .reduce(Tensor.wrap(LocalGroup.gaussian(world.rank(), length)))
                      .bytesSent();
              return betweenSites ? GroupCommunicator.of(world).siteBytesSent() : sent;
            })
        .stream()
        .mapToLong(Long::longValue)
        .sum();
  }

  @Test
  void throughOwnersAWorkersTrafficHardlyGrowsWithTheGroup() {
    String spec = "topk:density=0.02,exchange=owners";
    double few = bytesOf(Collections.nCopies(4, ""), spec, 100_000, false) / 4.0;
    assertThat(bytesOf(Collections.nCopies(12, ""), spec, 100_000, false) / 12.0)
        .isBetween(few, 1.5 * few);
  }

  @ParameterizedTest
  @CsvSource({"aabb,none,2,4", "aaab,int8,2,1.02", "abcabc,none,4,4"})
  void eachByteCrossesBetweenSitesOnce(
      String bulkMessages, String spec, int crossings, double width) {
    int length = 300_000;
    assertThat((double) bytesOf(CollectivePropertiesTest.sites(bulkMessages), spec, length, true))
        .isCloseTo(crossings * width * length, Percentage.withPercentage(2));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "int4:exchange=owners,rounding=stochastic",
        "topk:exchange=owners",
        "powersgd:rank=2"
      })
  void aRestartFromCheckpointsContinuesBitForBit(String spec, @TempDir Path folder) {
    assertThat(train(spec, folder, 0, 3)).isNotEmpty();
    assertThat(train(spec, folder, 3, 6)).isEqualTo(train(spec, folder, 0, 6));
  }

  private static List<Integer> train(String spec, Path folder, int from, int to) {
    return LocalGroup.run(
        CollectivePropertiesTest.sites("aab"),
        Map.of(),
        world -> {
          Path file = folder.resolve("rank" + world.rank());
          GradientReducer reducer = world.reducer("m", LAYOUT, Compression.parse(spec));
          if (from > 0) {
            reducer.restore(file);
          }
          float[] gradient = {};
          for (int step = from; step < to; step++) {
            gradient = LocalGroup.gaussian(10L * step + world.rank(), LENGTH);
            reducer.reduce(Tensor.wrap(gradient));
          }
          reducer.save(file);
          return Arrays.hashCode(gradient);
        });
  }
}
