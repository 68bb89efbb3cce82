package io.gradwire.experiments.bench.crowd;

import io.gradwire.cli.common.JsonLine;
import io.gradwire.cli.common.TextReport;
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
  /** The server's memory use after {@code life} restarts and a total of {@code pushes} pushes. */
  record Sample(int life, double seconds, long pushes, double heapMib, double residentMib) {}

  String asJson() {
    return new JsonLine()
        .put("clients", clients)
        .put("kills", recoverySeconds.size())
        .put("seconds", seconds)
        .put("join_seconds", joinSeconds)
        .put("recovery_seconds", recoverySeconds)
        .putAll(sumCheck)
        .put("exact", sumCheck.isExact())
        .put("memory", samples)
        .toString();
  }

  String asText() {
    TextReport rows = new TextReport();
    rows.add("%,d clients joined in %.1f s", clients, joinSeconds);
    for (int incarnation = 0; incarnation <= recoverySeconds.size(); incarnation++) {
      String recovery =
          incarnation == 0
              ? "before any kill"
              : String.format(
                  Locale.ROOT,
                  "after kill %d all were back in %.1f s, and",
                  incarnation,
                  recoverySeconds.get(incarnation - 1));
      rows.add(
          "%s the server's heap held %s MiB, of %s resident",
          recovery, series(incarnation, Sample::heapMib), series(incarnation, Sample::residentMib));
    }
    rows.add(
        "%,d pushes were acknowledged in %.1f s, and %,d applied; %s",
        sumCheck.acknowledged(),
        seconds,
        sumCheck.applied(),
        sumCheck.wrong() == 0
            ? "the tensor is exactly their sum"
            : sumCheck.wrong() + " elements DIFFER from their sum");
    return rows.toString();
  }

  private String series(int incarnation, ToDoubleFunction<Sample> metric) {
    return samples.stream()
        .filter(sample -> sample.life == incarnation)
        .map(sample -> String.format(Locale.ROOT, "%.1f", metric.applyAsDouble(sample)))
        .collect(Collectors.joining(", "));
  }
}
