package io.gradwire.experiments.bench.crowd;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Measures the memory use of another JVM. A value is NaN if it cannot be measured. */
final class JvmMemoryUsage {
  private static final Pattern LIVE_BYTES = Pattern.compile("^Total +\\d+ +(\\d+)");
  private static final Pattern RESIDENT_KIB = Pattern.compile("^VmRSS:\\s+(\\d+)");
  private static final long TIMEOUT_SECONDS = 60;

  private JvmMemoryUsage() {}

  private static double find(Stream<String> lines, Pattern pattern) {
    return lines
        .map(pattern::matcher)
        .filter(Matcher::find)
        .mapToDouble(match -> Double.parseDouble(match.group(1)))
        .findFirst()
        .orElse(Double.NaN);
  }

  /** The live heap after a full collection. It needs the JDK's {@code jcmd}. */
  @SuppressWarnings("FutureReturnValueIgnored") // Destroying a process cannot fail.
  static double heapMib(long pid) {
    String jcmd = Path.of(System.getProperty("java.home"), "bin", "jcmd").toString();
    try {
      Process tool =
          new ProcessBuilder(
                  jcmd, "-J-XX:TieredStopAtLevel=1", Long.toString(pid), "GC.class_histogram")
              .redirectErrorStream(true)
              .start();
      CompletableFuture.runAsync(
          tool.toHandle()::destroyForcibly,
          CompletableFuture.delayedExecutor(TIMEOUT_SECONDS, TimeUnit.SECONDS));
      try (BufferedReader output = tool.inputReader(UTF_8)) {
        return find(output.lines(), LIVE_BYTES) / (1 << 20);
      }
    } catch (IOException e) {
      return Double.NaN;
    }
  }

  /** The resident set, including garbage and compiled code. It needs Linux. */
  static double residentMib(long pid) {
    try (Stream<String> lines = Files.lines(Path.of("/proc", Long.toString(pid), "status"))) {
      return find(lines, RESIDENT_KIB) / (1 << 10);
    } catch (IOException e) {
      return Double.NaN;
    }
  }
}
