package io.gradwire.internal.telemetry;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.gson.GsonBuilder;
import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.Strictness;
import io.gradwire.Communicator;
import io.gradwire.GradientReducer;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ChromeTraceObserverTest {
  private static final String NAME = "é \"\\\n</script>";

  @TempDir Path folder;

  private static List<JsonObject> events(Path file) throws IOException {
    return new GsonBuilder()
            .setStrictness(Strictness.STRICT)
            .create()
            .fromJson(Files.readString(file) + "]", JsonArray.class)
            .asList()
            .stream()
            .map(JsonElement::getAsJsonObject)
            .toList();
  }

  private static List<JsonObject> named(List<JsonObject> events, int rank, String name) {
    return events.stream()
        .filter(event -> event.get("pid").getAsInt() == rank + 1)
        .filter(event -> event.get("name").getAsString().equals(name))
        .toList();
  }

  private static long end(JsonObject slice) {
    return slice.get("ts").getAsLong() + slice.get("dur").getAsLong();
  }

  private static void train(Path file, int steps) {
    LocalGroup.run(
        3,
        Map.of("GRADWIRE_TRACE", file.toString(), "GRADWIRE_LINK", "1gbit,10ms"),
        world -> {
          GradientReducer reducer =
              world.reducer(NAME, Layout.flat(10_000), Compression.parse("topk"));
          for (int step = 0; step < steps; step++) {
            reducer.reduce(Tensor.wrap(LocalGroup.gaussian(step, 10_000)));
          }
          if (world.rank() == 1) {
            world.send(Tensor.wrap(new float[4]), 2);
          } else if (world.rank() == 2) {
            world.receive(Tensor.wrap(new float[4]), 1);
          }
          return true;
        });
  }

  @Test
  void oneFileHoldsEveryRoundOfEveryRankOfTheLatestJob() throws IOException {
    Path file = folder.resolve("new folder/trace.json");
    train(file, 7);
    // As another process would have left it.
    Files.setLastModifiedTime(file, FileTime.fromMillis(0));
    train(file, 5);
    Communicator.builder().size(1).trace(file).build().close();

    List<JsonObject> events = events(file);
    for (int rank = 0; rank < 3; rank++) {
      List<JsonObject> calls = named(events, rank, "reduce \"" + NAME + "\"");
      assertThat(calls)
          .extracting(call -> call.getAsJsonObject("args").get("round").getAsInt())
          .containsExactly(0, 1, 2, 3, 4);
      for (String part : List.of("encode", "decode")) {
        assertThat(named(events, rank, part))
            .hasSizeGreaterThanOrEqualTo(5)
            .allSatisfy(
                inner ->
                    assertThat(calls)
                        .anyMatch(
                            call ->
                                call.get("ts").getAsLong() <= inner.get("ts").getAsLong()
                                    && end(inner) <= end(call)));
      }
      assertThat(named(events, rank, "view 1")).hasSize(rank == 0 ? 2 : 1);
      assertThat(named(events, rank, "residual of " + NAME)).isNotEmpty();
    }
    assertThat(named(events, 1, "send")).hasSize(2);
    assertThat(events).anyMatch(event -> event.get("name").getAsString().startsWith("wait for"));
  }

  @Test
  void writersThatStartTogetherKeepTheEarlierEventsAndEachOthers() throws IOException {
    Path file = folder.resolve("trace.json");
    IntStream.range(0, 16)
        .parallel()
        .forEach(
            writer -> {
              TraceFile trace = new TraceFile(file, false);
              IntStream.range(0, 1000)
                  .forEach(i -> trace.add("{\"ts\":" + (16 * i + writer) + "}"));
              trace.close();
            });

    assertThat(events(file).stream().skip(1).map(event -> event.get("ts").getAsInt()).sorted())
        .isEqualTo(IntStream.range(0, 16_000).boxed().toList());
  }

  @Test
  void aTraceOfTheFirstReleaseIsReplacedByANewRunButNeverAppendedTo() throws IOException {
    String old =
        "{\"traceEvents\":[\n"
            + "{\"ph\":\"M\",\"name\":\"gradwire\",\"pid\":0,\"tid\":0,\"args\":{\"version\":1}}\n"
            + "]}\n";
    Path file = Files.writeString(folder.resolve("trace.json"), old);
    Files.setLastModifiedTime(file, FileTime.fromMillis(0));

    assertThatThrownBy(() -> TraceFile.prepare(file, false)).hasMessageContaining("version");
    assertThat(file).hasContent(old);
    TraceFile.prepare(file, true);
    assertThat(events(file)).hasSize(1);
  }

  @Test
  void aFileThatIsNotATraceIsNotOverwritten() throws IOException {
    Path file = Files.writeString(folder.resolve("weights"), "precious");
    Files.setLastModifiedTime(file, FileTime.fromMillis(0));

    assertThatThrownBy(() -> Communicator.builder().size(1).trace(file).build())
        .hasMessageContainingAll("weights", "something other than a trace", "name another file");
    assertThat(file).hasContent("precious");
  }

  @Test
  void aMetricsPortWithoutItsModuleSaysWhatToAdd() {
    assertThatThrownBy(() -> Communicator.builder().size(1).metricsPort(0).build())
        .hasMessageContaining("io.gradwire:gradwire-metrics");
  }
}
