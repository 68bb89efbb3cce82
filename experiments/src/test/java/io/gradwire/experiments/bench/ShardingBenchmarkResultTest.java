package io.gradwire.experiments.bench;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.training.ShardingOptions;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class ShardingBenchmarkResultTest {
  @Test
  void zeroPlusPlusSendsAlmostFourTimesLessBetweenSitesThanFp16() {
    Compression half = Compression.parse("fp16");
    ShardingOptions zero = ShardingOptions.defaults();
    List<Double> bytes =
        LocalGroup.run(
                List.of("a", "a", "b", "b"),
                Map.of(),
                world ->
                    Stream.of(zero.weights(half).gradients(half).secondCopy(false), zero)
                        .map(
                            options ->
                                (double)
                                    ShardingBenchmarkResult.measure(
                                            world, options, 2, 200_000, 0, 1)
                                        .siteBytes())
                        .toList())
            .get(0);
    // Three transfers of two bytes for each weight, divided among four workers.
    assertThat(bytes.get(0)).isBetween(600_000.0, 606_000.0);
    assertThat(bytes.get(0) / bytes.get(1)).isBetween(3.8, 4.0);
  }
}
