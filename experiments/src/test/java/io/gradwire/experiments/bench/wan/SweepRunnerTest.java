package io.gradwire.experiments.bench.wan;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import de.siegmar.fastcsv.reader.CsvReader;
import de.siegmar.fastcsv.reader.NamedCsvRecord;
import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import java.io.IOException;
import java.io.InputStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SweepRunnerTest {
  private static final TrainingSweep TRAINING =
      new TrainingSweep(null, 100, Duration.ofSeconds(6), 4, 1);
  private static final AllReduceSweep ALL_REDUCES = new AllReduceSweep(4096, 4096, 16, 1);
  private static final String TRAINED =
      """
      {"spec":"in full","steps":100,"step_ms":51.5,"encode_ms":-0.25,"wait_ms":null,"test_accuracy":0.5,\
      "curve":[{"step":50,"seconds":2.5,"bytes":9,"test_accuracy":0.25,"test_loss":null},\
      {"step":100,"seconds":5,"bytes":18,"test_accuracy":0.5,"test_loss":2}]}\
      """;
  private static final String REDUCED = "{\"spec\":\"in full\",\"bytes\":4096,\"time_us\":2.5E7}";

  @TempDir Path folder;
  private final List<String> launched = new ArrayList<>();
  private final List<JsonObject> ended = new ArrayList<>();

  private static SweepPlan sweep(String name, String... specs) {
    return new SweepPlan(
        name, List.of("100mbit,50ms"), List.of(2), List.of(specs), TRAINING, ALL_REDUCES);
  }

  private List<String> succeed(SweepCell cell) {
    launched.add(cell.kind() + " " + cell.spec());
    return List.of("[gc] a log", cell.kind().equals(SweepCell.TRAIN) ? TRAINED : REDUCED);
  }

  private String run(SweepPlan sweep, SweepCellLauncher launcher) throws InterruptedException {
    launched.clear();
    ended.clear();
    try (SweepRunner run = new SweepRunner(sweep, folder)) {
      StringWriter out = new StringWriter();
      run.run(launcher, new PrintWriter(out), new PrintWriter(new StringWriter()), true);
      out.toString()
          .lines()
          .forEach(line -> ended.add(JsonParser.parseString(line).getAsJsonObject()));
      return run.summary();
    }
  }

  private List<String> column(String file, String name) throws IOException {
    try (CsvReader<NamedCsvRecord> csv =
        CsvReader.builder().ofNamedCsvRecord(folder.resolve(file))) {
      return csv.stream().map(row -> row.getField(name)).toList();
    }
  }

  private void assertRefused(SweepPlan sweep, String... message) {
    assertThatIllegalArgumentException()
        .isThrownBy(() -> new SweepRunner(sweep, folder))
        .withMessageContainingAll(message);
  }

  @Test
  void aRerunTakesOnlyTheFailedAndTheMissingCells() throws Exception {
    SweepPlan sweep = sweep("ours", "none", "dgc", "local");
    SweepCellLauncher unlucky =
        cell -> {
          if (cell.kind().equals(SweepCell.ALL_REDUCE)) {
            throw new InterruptedException();
          } else if (cell.spec().equals("dgc")) {
            throw new SweepCellLauncher.CellFailedException("out of \"memory\",\nsadly");
          }
          return succeed(cell);
        };
    assertThatThrownBy(() -> run(sweep, unlucky)).isInstanceOf(InterruptedException.class);
    assertThat(column("training.csv", "status")).containsExactly("done", "failed", "done");
    assertThat(column("training.csv", "error"))
        .containsExactly("", "out of \"memory\",\nsadly", "");
    assertThat(column("allreduce.csv", "status")).containsExactly("pending", "pending");

    assertThat(run(sweep, this::succeed)).contains("5 of 5 cells are done");
    assertThat(launched).containsExactly("train dgc", "allreduce none", "allreduce dgc");
    assertThat(ended)
        .map(entry -> entry.get("resumed").getAsBoolean())
        .containsExactly(true, false, true, false, false);
  }

  @Test
  void deletedReportsAreRegeneratedWithoutRunningACell() throws Exception {
    run(sweep("ours", "none"), this::succeed);
    String page = Files.readString(folder.resolve("report.html"));
    Files.delete(folder.resolve("report.html"));

    run(sweep("ours", "none"), this::succeed);

    assertThat(launched).isEmpty();
    assertThat(folder.resolve("report.html")).hasContent(page);
  }

  @Test
  void theCsvFilesAreRfc4180WithPlainNumbers() throws Exception {
    run(sweep("a \"b\"", "topk:density=1%,bits=4"), this::succeed);

    String first = "\"a \"\"b\"\"\",\"100mbit,50ms\",100,50,2,\"topk:density=1%,bits=4\",";
    assertThat(Files.readString(folder.resolve("curves.csv")))
        .isEqualTo(
            "name,link,mbit,rtt_ms,workers,spec,step,seconds,bytes,test_accuracy,test_loss\r\n"
                + (first + "50,2.5,9,0.25,\r\n")
                + (first + "100,5,18,0.5,2\r\n"));
    assertThat(column("training.csv", "encode_ms")).containsExactly("-0.25");
    assertThat(column("training.csv", "full_spec")).containsExactly("in full");
    assertThat(column("allreduce.csv", "time_us")).containsExactly("25000000");
  }

  @ParameterizedTest
  @ValueSource(strings = {"=1+1", "+1", "-2+3", "@SUM(A1)", "\u00a0=1"})
  void aNameThatASpreadsheetWouldRunIsMarkedAsText(String name) throws Exception {
    run(sweep(name, "none"), this::succeed);

    for (SweepCsvReport csvReport : SweepCsvReport.values()) {
      assertThat(column(csvReport.file(), "name")).containsOnly("'" + name);
    }
  }

  @Test
  void markupInANameOrAnErrorStaysInsideThePagesData() throws Exception {
    String name = "</script><b>größe & $1 \\ {{script}} <!--";
    run(
        sweep(name, "none"),
        cell -> {
          throw new SweepCellLauncher.CellFailedException(name);
        });

    String page = Files.readString(folder.resolve("report.html"));
    String data =
        Pattern.compile("id=\"data\">(.*?)</script>")
            .matcher(page)
            .results()
            .toList()
            .get(0)
            .group(1);
    assertThat(JsonParser.parseString(data).getAsJsonObject().get("name").getAsString())
        .isEqualTo(name);
    assertThat(data).doesNotContain("<", ">", "&");
    assertThat(page.replace(data, ""))
        .contains("default-src 'none'", "Chart.js v")
        .doesNotContain("größe", "innerHTML", "<script src", "sourceMappingURL");
  }

  @Test
  void cellsWithAndWithoutTlsDoNotMix() throws Exception {
    run(sweep("ours", "none").withEnvironment(Map.of("GRADWIRE_SECRET", "one")), this::succeed);

    assertRefused(
        sweep("ours", "none").withEnvironment(Map.of()), "its environment is \"TLS\"", "no TLS");
    assertRefused(
        sweep("ours", "none")
            .withEnvironment(Map.of("GRADWIRE_SECRET", "one", "GRADWIRE_THREADS", "1")),
        "GRADWIRE_THREADS=1");
    run(sweep("ours", "none").withEnvironment(Map.of("GRADWIRE_SECRET", "another")), this::succeed);
    assertThat(launched).isEmpty();
  }

  @Test
  void aNameThatTheLocaleHasMangledIsRefused() {
    assertThatThrownBy(() -> sweep("Z" + Character.toString(0xfffd) + "rich", "none"))
        .hasMessageContaining("LC_ALL");
  }

  @Test
  void anotherSweepIsRefusedButAnotherSpellingResumes() throws Exception {
    run(sweep("ours", "topk:density=0.02"), this::succeed);
    String sheet = Files.readString(folder.resolve("training.csv"));

    assertRefused(
        sweep("ours", "topk:density=0.03"), "another sweep", "--compression", "0.02", "0.03");
    assertRefused(sweep("theirs", "topk:density=0.02"), "its --name is \"ours\"");
    assertThat(Files.readString(folder.resolve("training.csv"))).isEqualTo(sheet);
    run(sweep("ours", "TopK: density=2%"), this::succeed);
    assertThat(launched).isEmpty();
  }

  @Test
  void aDamagedCellFileIsNamedAndKeptAndCostsOnlyItsCell() throws Exception {
    SweepPlan sweep = sweep("ours", "none");
    run(sweep, this::succeed);
    Path file = folder.resolve("cells/0002.checkpoint");
    byte[] torn = Arrays.copyOf(Files.readAllBytes(file), 100);
    Files.write(file, torn);

    assertRefused(sweep, file.toString(), "damaged or cut short", "only its cell runs again");
    assertThat(file).hasBinaryContent(torn);
    Files.delete(file);
    run(sweep, this::succeed);
    assertThat(launched).containsExactly("allreduce none");
  }

  @Test
  void aRenamedCellFileIsRefused() throws Exception {
    run(sweep("ours", "local"), this::succeed);
    Files.move(folder.resolve("cells/0001.checkpoint"), folder.resolve("cells/0002.checkpoint"));

    assertRefused(sweep("ours", "local"), "move it back");
  }

  @Test
  void aCellFromALaterGradwireIsRefused() {
    new CheckpointWriter(SweepFolder.KIND)
        .put("version", SweepFolder.VERSION + 1)
        .save(folder.resolve("cells/0001.checkpoint"));

    assertRefused(sweep("ours", "none"), "too new", "upgrade gradwire");
  }

  @Test
  void aCellOfVersionOneStillResumes() throws Exception {
    try (InputStream stored = getClass().getResourceAsStream("cell-v1.checkpoint")) {
      Files.copy(stored, Files.createDirectory(folder.resolve("cells")).resolve("0001.checkpoint"));
    }

    run(
        new SweepPlan("v1", List.of("1gbit,1ms"), List.of(2), List.of("none"), null, ALL_REDUCES),
        this::succeed);

    assertThat(launched).isEmpty();
    assertThat(column("allreduce.csv", "bytes")).containsExactly("4096");
  }

  @Test
  void theFirstReleasesTextOfALocalSpecIsStillThatSpec() {
    String stored =
        "local:every=10,density=0.002,bits=4,keep=1,decay=1,overlap=true,rate=1.4,momentum=0,exchange=auto"
            + " and diloco:every=500,density=1,bits=32,keep=0,decay=1,overlap=false,rate=0.7,momentum=0.9,exchange=auto"
            + " and "
            + Compression.parse("topk");
    String current =
        Stream.of("local:every=10", "diloco", "topk")
            .map(spec -> Compression.parse(spec).toString())
            .collect(Collectors.joining(" and "));

    assertThat(SweepFolder.asFirstReleaseWrote(current)).isEqualTo(stored);
  }

  @Test
  void aFolderServesOneRunAtATime() {
    try (SweepRunner first = new SweepRunner(sweep("ours", "none"), folder)) {
      assertRefused(sweep("ours", "none"), "in use by a sweep that is running");
    }
  }

  @Test
  void someoneElsesReportIsNotReplaced() throws Exception {
    Path theirs = Files.writeString(folder.resolve("report.html"), "theirs");

    assertRefused(sweep("ours", "none"), "holds no sweep to resume");
    assertThat(theirs).hasContent("theirs");
  }

  @Test
  void givenWorkersRunOnEveryLinkAndTheDefaultFourOnlyOnTheMiddleOne() {
    List<String> links = List.of("1mbit", "2mbit", "3mbit");
    List<String> none = List.of("none");

    assertThat(new SweepPlan("ours", links, List.of(2, 4), none, null, ALL_REDUCES).cells())
        .hasSize(6);
    assertThat(new SweepPlan("ours", links, null, none, null, ALL_REDUCES).cells())
        .map(cell -> cell.workers() + " at " + Math.round(cell.link().up() / 1e6))
        .containsExactly("2 at 1", "2 at 2", "2 at 3", "4 at 2");
  }

  /** A dense step sends 8.5 MB, which takes 0.68 s of a run's 6 s budget. */
  @Test
  void theBudgetShortensOnlyRunsThatTheLinkSlowsDown() {
    assertThat(sweep("ours", "none", "int8", "dgc", "local", "powersgd").cells())
        .flatMap(SweepCell::arguments)
        .filteredOn(argument -> argument.startsWith("--stop-at="))
        .map(argument -> argument.substring("--stop-at=".length()))
        .containsExactly("8", "34", "100", "100", "100");
  }
}
