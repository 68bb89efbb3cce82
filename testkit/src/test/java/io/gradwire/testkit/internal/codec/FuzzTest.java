package io.gradwire.testkit.internal.codec;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatCode;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/**
 * Fuzzes the decoders and the spec parser: a fixed number of runs from a fixed seed, or with {@code
 * -Dfuzz.seconds} as many as fit in that time.
 */
class FuzzTest {
  private static final int SECONDS = Integer.getInteger("fuzz.seconds", 0);
  private static final Path FOLDER = Path.of("target", "fuzz").toAbsolutePath();

  /** Needs no native code, so it runs on every machine. */
  @Test
  void randomInputsAreAtWorstRejected() {
    Random random = new Random(1);
    for (int trial = 0; trial < 1000; trial++) {
      byte[] input = new byte[4 + random.nextInt(6)];
      random.nextBytes(input);
      assertThatCode(() -> FuzzTarget.fuzzerTestOneInput(input))
          .as("trial %d", trial)
          .doesNotThrowAnyException();
    }
  }

  @Test
  @Timeout(value = 12, unit = TimeUnit.DAYS)
  @Tag("slow")
  void jazzerFindsNothing() throws Exception {
    Path log = Files.createDirectories(FOLDER).resolve("log");
    List<String> command =
        new ArrayList<>(
            List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-Xmx256m",
                "-XX:+UseSerialGC",
                "-XX:TieredStopAtLevel=" + (SECONDS == 0 ? 1 : 4),
                "--add-modules=jdk.incubator.vector",
                "-Djdk.attach.allowAttachSelf=true",
                "-cp",
                System.getProperty("java.class.path"),
                "com.code_intelligence.jazzer.Jazzer",
                "--target_class=" + FuzzTarget.class.getName(),
                "--instrumentation_includes=io.gradwire.compress.**",

                // Jazzer's hooks look for injection attacks on services, and there are none here.
                "--custom_hook_includes=io.gradwire.compress.**",
                "-max_len=600",
                "-timeout=60"));
    command.addAll(
        SECONDS == 0
            ? List.of("-seed=1", "-runs=5000")
            : List.of(
                "-max_total_time=" + SECONDS,
                Files.createDirectories(FOLDER.resolve("corpus")).toString()));
    Process jazzer =
        new ProcessBuilder(command)
            .directory(FOLDER.toFile())
            .redirectErrorStream(true)
            .redirectOutput(log.toFile())
            .start();
    try {
      assertThat(jazzer.waitFor(SECONDS + 170L, TimeUnit.SECONDS))
          .as("ended; see %s", log)
          .isTrue();
    } finally {
      jazzer.descendants().forEach(ProcessHandle::destroyForcibly);
      jazzer.destroyForcibly();
    }
    String output = new String(Files.readAllBytes(log), UTF_8);
    boolean noNatives =
        Stream.of(
                "UnsatisfiedLinkError",
                "Failed to load native library",
                "com.github.fmeum.rules_jni")
            .anyMatch(output::contains);
    assumeTrue(
        SECONDS > 0 || jazzer.exitValue() == 0 || !noNatives,
        "Jazzer has no native code for this machine; see " + log);
    assertThat(jazzer.exitValue())
        .as(
            "the status; the input is in %s, and the log ends%n%s",
            FOLDER, output.substring(Math.max(0, output.length() - 4000)))
        .isZero();
    // A short time can run out while the classes are still being instrumented.
    assertThat(output).containsPattern(SECONDS == 0 ? "DONE +cov: \\d{3}" : "Done \\d+ runs");
  }
}
