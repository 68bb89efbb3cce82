package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;
import static org.assertj.core.api.Assertions.withinPercentage;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import io.gradwire.cli.process.LocalPorts;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.function.BiFunction;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The commands as a user runs them: separate JVMs on real sockets. */
@Tag("slow")
class CommandsIT {
  @Test
  void planPredictsEverySchemeAndRecommendsOne() throws Exception {
    try (TestProcess run =
        TestProcess.gradwire(
            TestProcess.FAST_START_VARIABLES,
            "plan --parameters 250k --workers 2 --link 10mbit,100ms --step 100ms --json"
                + " --compression sign")) {
      assertThat(run.json())
          .extracting(row -> row.get("spec").getAsString())
          .contains("none", "local", "dgc", "diloco", "sign");
      assertThat(run.json()).filteredOn(row -> row.get("recommended").getAsBoolean()).hasSize(1);
      assertThat(run.json().get(0).get("bytes_per_step").getAsDouble())
          .isCloseTo(1e6, withinPercentage(1));
    }
  }

  @Test
  void ranksStartedByHandOnMixedKernelsTrainTheSameModelAsTheLaunchersWorkers(@TempDir Path folder)
      throws Exception {
    TinyImageDataset.write(folder);
    String train = "train --json --steps 60 --batch 16 --lr 0.03 --seed 3 --data";
    JsonObject launched;
    try (TestProcess run =
        TestProcess.gradwire(
            TestProcess.FAST_START_VARIABLES, train, folder.toString(), "--workers", "2")) {
      assertThat(run.json()).hasSize(1);
      launched = run.json().get(0);
    }
    assertThat(launched.keySet())
        .contains(
            "spec",
            "seed",
            "link",
            "parameters",
            "steps",
            "kernels",
            "test_loss",
            "bytes_total",
            "step_ms",
            "bytes_per_step",
            "frame_ratio");
    assertThat(launched.get("bytes_received_per_step").getAsDouble())
        .isCloseTo(launched.get("bytes_per_step").getAsDouble(), withinPercentage(25));
    assertThat(launched.get("test_accuracy").getAsDouble()).isGreaterThan(0.9);
    assertThat(launched.get("ratio").getAsDouble())
        .isBetween(600.0, launched.get("frame_ratio").getAsDouble());
    List<String> hashes =
        launched.getAsJsonArray("weights_sha256").asList().stream()
            .map(JsonElement::getAsString)
            .toList();
    assertThat(hashes).hasSize(2).containsOnly(hashes.get(0));

    String port = Integer.toString(LocalPorts.findFree());

    BiFunction<String, String, Map<String, String>> rank =
        (number, kernels) ->
            Map.of(
                "RANK",
                number,
                "WORLD_SIZE",
                "2",
                "MASTER_ADDR",
                "localhost",
                "MASTER_PORT",
                port,
                "GRADWIRE_KERNELS",
                kernels,
                "JAVA_OPTS",
                TestProcess.FAST_START_JVM_OPTIONS
                    + (kernels.equals("vector") ? " -XX:TieredStopAtLevel=4" : ""),
                "OMP_NUM_THREADS",
                "1");
    try (TestProcess second =
            TestProcess.gradwire(rank.apply("1", "vector"), train, folder.toString());
        TestProcess first =
            TestProcess.gradwire(rank.apply("0", "scalar"), train, folder.toString())) {
      assertThat(first.json().get(0).get("kernels").getAsString()).isEqualTo("scalar");
      assertThat(first.json().get(0).get("weights_sha256"))
          .isEqualTo(launched.get("weights_sha256"));
      assertThat(second.output()).isEmpty();
    }
  }

  @ParameterizedTest
  @CsvSource({"none, 1398101, 1400000", "dgc --cold, 500, 3000"})
  void theBenchmarkChecksEverySize(String spec, long leastBytes, long mostBytes) throws Exception {
    try (TestProcess run =
        TestProcess.gradwire(
            TestProcess.FAST_START_VARIABLES,
            "bench allreduce --workers 3 -b 4K -e 1M -f 16 -n 3 -w 1 --json --compression "
                + spec)) {
      List<JsonObject> rows = run.json();
      assertThat(rows)
          .extracting(row -> row.get("bytes").getAsLong())
          .containsExactly(4096L, 65_536L, 1_048_576L);
      assertThat(rows).allSatisfy(row -> assertThat(row.get("wrong").getAsLong()).isZero());
      JsonObject last = rows.get(2);
      assertThat(last.get("wire_bytes").getAsLong()).isBetween(leastBytes, mostBytes);
      assertThat(last.get("busbw_gbs").getAsDouble())
          .isCloseTo(1_048_576 / last.get("time_us").getAsDouble() / 1e3 * 4 / 3, within(1e-9));
    }
  }

  @Test
  void tooLittleDirectMemorySaysHowMuchAndWhichFlag() throws Exception {
    try (TestProcess run =
        TestProcess.gradwire(
            Map.of(
                "JAVA_OPTS",
                TestProcess.FAST_START_JVM_OPTIONS + " -XX:MaxDirectMemorySize=300k",
                "GRADWIRE_KERNELS",
                "scalar"),
            "bench allreduce --workers 2 -b 32M --cold")) {
      assertThat(run.awaitStatus()).isEqualTo(1);
      assertThat(run.errors())
          .containsPattern("needs up to \\d+ MB .* -XX:MaxDirectMemorySize")
          .doesNotContain("\tat ");
    }
  }
}
