package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import com.google.gson.JsonObject;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** {@code train --model lm} on the real engine, whole and in stages. */
@Tag("slow")
class LanguageModelIT {
  /** Frequent garbage collections expose a graph that reads memory which Java has freed. */
  private static final Map<String, String> QUICK_START =
      Map.of(
          "JAVA_OPTS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmn2m", "OMP_NUM_THREADS", "1");

  private static JsonObject train(Path text, String flags, String... more) throws Exception {
    String train =
        "train --model lm --json --layers 2 --context 16 --samples 64 --batch 8 --steps 40 --lr"
            + " 0.01 ";
    String[] words =
        Stream.concat(Stream.of(more), Stream.of("--data", text.toString())).toArray(String[]::new);
    try (TestProcess run = TestProcess.gradwire(QUICK_START, train + flags, words)) {
      return run.json().get(0);
    }
  }

  /**
   * The text is random letters out of four, each written twice. So the loss cannot fall below ln(4)
   * / 2 unless the model sees the byte it predicts, and stays above ln(4) if it does not learn.
   */
  @Test
  void stagesLearnWhatTheWholeModelDoesAndAqsgdResumesWithItsBuffers(@TempDir Path folder)
      throws Exception {
    Path text = folder.resolve("pairs.txt");
    Files.writeString(
        text,
        new Random(1)
            .ints(8000, 'a', 'e')
            .mapToObj(letter -> Character.toString(letter).repeat(2))
            .collect(Collectors.joining()));
    JsonObject whole = train(text, "--seed 1");
    double loss = whole.get("test_loss").getAsDouble();
    assertThat(loss).isBetween(0.68, 1.3);

    String stages = "--workers 2 --stages 2 --micro-batches 2 --activations ";
    JsonObject exact = train(text, stages + "none");
    assertThat(exact.get("test_loss").getAsDouble()).isCloseTo(loss, within(1e-4));
    assertThat(exact.get("test_accuracy").getAsDouble())
        .isCloseTo(whole.get("test_accuracy").getAsDouble(), within(0.01));

    String aqsgd = stages + "aqsgd:forward=2,backward=4 --buffer-memory 64K ";
    train(text, aqsgd + "--stop-at 37 --checkpoint", folder.toString());
    JsonObject resumed = train(text, aqsgd + "--checkpoint", folder.toString());
    assertThat(resumed.get("first_step").getAsInt()).isEqualTo(37);
    assertThat(resumed.get("activation_ratio").getAsDouble()).isBetween(8.0, 64.0 / 6);
    assertThat(resumed.get("test_loss").getAsDouble()).isBetween(0.68, 1.3);
  }
}
