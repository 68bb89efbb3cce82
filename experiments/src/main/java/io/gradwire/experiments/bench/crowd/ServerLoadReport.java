package io.gradwire.experiments.bench.crowd;

import io.gradwire.cli.common.JsonLine;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.ToDoubleFunction;
import java.util.stream.Collectors;

/**
 * The result of {@code bench crowd}, formatted as text or JSON.
 *
 * @param recoverySeconds for each kill, the seconds until every client had pushed again
 */
record ServerLoadReport(
    int clients,
    double joinSeconds,
    List<Double> recoverySeconds,
    List<Sample> samples,
    ServerLoadGenerator.SumCheck sumCheck,
    double seconds) {
  /**
   * The server's memory use after {@code incarnation} restarts and a total of {@code pushes}
   * pushes.
   */
  record Sample(int incarnation, double seconds, long pushes, JvmMemoryUsage memory) {}

  String asJson() {
    return new JsonLine()
        .put("clients", clients)
        .put("kills", recoverySeconds.size())
        .put("seconds", seconds)
        .put("join_seconds", joinSeconds)
        .put("recovery_seconds", recoverySeconds)
        .put("acknowledged", sumCheck.acknowledged())
        .put("applied", sumCheck.applied())
        .put("wrong", sumCheck.wrong())
        .put("exact", sumCheck.isExact())
        .put(
            "memory",
            samples.stream()
                .map(
                    sample ->
                        new JsonLine()
                            .put("life", sample.incarnation)
                            .put("seconds", sample.seconds)
                            .put("pushes", sample.pushes)
                            .put("heap_mib", sample.memory.heapMib())
                            .put("resident_mib", sample.memory.residentMib()))
                .toList())
        .toString();
  }

  String asText() {
    List<String> rows = new ArrayList<>();
    rows.add(String.format(Locale.ROOT, "%,d clients joined in %.1f s", clients, joinSeconds));
    for (int incarnation = 0; incarnation <= recoverySeconds.size(); incarnation++) {
      rows.add(row(incarnation));
    }
    rows.add(
        String.format(
            Locale.ROOT,
            "%,d pushes were acknowledged in %.1f s, and %,d applied; %s",
            sumCheck.acknowledged(),
            seconds,
            sumCheck.applied(),
            sumCheck.wrong() == 0
                ? "the tensor is exactly their sum"
                : sumCheck.wrong() + " elements DIFFER from their sum"));
    return String.join(System.lineSeparator(), rows);
  }

  private String series(int incarnation, ToDoubleFunction<JvmMemoryUsage> metric) {
    return samples.stream()
        .filter(sample -> sample.incarnation == incarnation)
        .map(sample -> String.format(Locale.ROOT, "%.1f", metric.applyAsDouble(sample.memory)))
        .collect(Collectors.joining(", "));
  }

  private String row(int incarnation) {
    return (incarnation == 0
            ? "before any kill"
            : String.format(
                Locale.ROOT,
                "after kill %d all were back in %.1f s, and",
                incarnation,
                recoverySeconds.get(incarnation - 1)))
        + String.format(
            Locale.ROOT,
            " the server's heap held %s MiB, of %s resident",
            series(incarnation, JvmMemoryUsage::heapMib),
            series(incarnation, JvmMemoryUsage::residentMib));
  }
}
