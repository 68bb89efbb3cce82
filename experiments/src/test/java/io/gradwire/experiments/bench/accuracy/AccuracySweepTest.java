package io.gradwire.experiments.bench.accuracy;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import io.gradwire.cli.Main;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListSet;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class AccuracySweepTest {
  @TempDir Path folder;

  @ParameterizedTest
  @CsvSource({"1, 3", "8, 6", "0.25, 5"})
  void theSearchGoesOnUntilTheBestRateHasTwoWorseNeighbours(double best, int runs) {
    Set<Double> tried = new ConcurrentSkipListSet<>();

    double found =
        DenseRateSearch.bestRate(
            1,
            rate -> {
              tried.add(rate);
              return Math.abs(Math.log(rate / best));
            });

    assertThat(found).isEqualTo(best);
    assertThat(tried).hasSize(runs).contains(best / 2, best * 2);
  }

  /** Returns what the command printed, and then its log. */
  private List<String> sweep(int status) {
    StringWriter out = new StringWriter();
    StringWriter err = new StringWriter();
    String command =
        "bench accuracy --task wordnet --workers 3 --steps 4 --lr 0.2 --seed 1 --json --compression"
            + " local:saving=100 --out "
            + folder;
    assertThat(Main.run(command.split(" "), new PrintWriter(out, true), new PrintWriter(err, true)))
        .as(err::toString)
        .isEqualTo(status);
    return List.of(out.toString(), err.toString());
  }

  @Test
  @Tag("slow")
  void aSweepTrainsPlotsResumesAndNamesADamagedResult() throws IOException {
    List<String> first = sweep(0);
    JsonObject local =
        JsonParser.parseString(first.get(0).lines().toList().get(1)).getAsJsonObject();
    assertThat(local.get("saving").getAsDouble()).isBetween(100.0, 400.0);
    assertThat(local.get("loss").getAsDouble()).isLessThan(Math.log(45));
    assertThat(first.get(1)).contains("local:saving=100: loss");
    assertThat(folder.resolve("report.html"))
        .content()
        .contains("wordnet, 3 workers, 4 steps of sgd");

    List<String> second = sweep(0);
    assertThat(second.get(0)).isEqualTo(first.get(0));
    assertThat(second.get(1)).doesNotContain("loss");

    Path damaged = folder.resolve("runs").toFile().listFiles()[0].toPath();
    Files.writeString(damaged, Files.readString(damaged).replace("accuracy", "acuracy"));
    assertThat(sweep(Main.BAD_INPUT).get(1))
        .contains(damaged.toString(), "only its run is repeated");
  }
}
