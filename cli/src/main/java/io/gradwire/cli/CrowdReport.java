package io.gradwire.cli;

import io.gradwire.workloads.internal.Crowd;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.ToDoubleFunction;
import java.util.stream.Collectors;

/**
 * The result of {@code bench crowd}, formatted as text or JSON.
 * @param recoveries for each kill, the seconds until every client had pushed again
 */
record CrowdReport(
    int clients,
    double joinSeconds,
    List<Double> recoveries,
    List<Sample> samples,
    Crowd.Outcome outcome,
    double seconds) {
  /** The server's memory use after {@code incarnation} restarts and a total of {@code pushes} pushes. */
  record Sample(int life, double seconds, long pushes, Footprint memory) {}

  String asJson() {
    return new JsonLine()
        .put("clients", clients)
        .put("kills", recoveries.size())
        .put("seconds", seconds)
        .put("join_seconds", joinSeconds)
        .put("recovery_seconds", recoveries)
        .put("acknowledged", outcome.acknowledged())
        .put("applied", outcome.applied())
        .put("wrong", outcome.wrong())
        .put("exact", outcome.isExact())
        .put(
            "memory",
            samples.stream()
                .map(
                    sample ->
                        new JsonLine()
                            .put("life", sample.life)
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
    for (int life = 0; life <= recoveries.size(); life++) {
      rows.add(row(life));
    }
    rows.add(
        String.format(
            Locale.ROOT,
            "%,d pushes were acknowledged in %.1f s, and %,d applied; %s",
            outcome.acknowledged(),
            seconds,
            outcome.applied(),
            outcome.wrong() == 0
                ? "the tensor is exactly their sum"
                : outcome.wrong() + " elements DIFFER from their sum"));
    return String.join(System.lineSeparator(), rows);
  }

  private String series(int life, ToDoubleFunction<Footprint> figure) {
    return samples.stream()
        .filter(sample -> sample.life == life)
        .map(sample -> String.format(Locale.ROOT, "%.1f", figure.applyAsDouble(sample.memory)))
        .collect(Collectors.joining(", "));
  }

  private String row(int life) {
    return (life == 0
            ? "before any kill"
            : String.format(
                Locale.ROOT,
                "after kill %d all were back in %.1f s, and",
                life,
                recoveries.get(life - 1)))
        + String.format(
            Locale.ROOT,
            " the server's heap held %s MiB, of %s resident",
            series(life, Footprint::heapMib),
            series(life, Footprint::residentMib));
  }
}
