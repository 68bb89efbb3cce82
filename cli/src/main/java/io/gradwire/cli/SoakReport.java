package io.gradwire.cli;

import io.gradwire.transport.internal.Quantities;
import io.gradwire.workloads.internal.soak.Fault.Kind;
import io.gradwire.workloads.internal.soak.Judge;
import io.gradwire.workloads.internal.soak.Pauses;
import io.gradwire.workloads.internal.soak.SoakPlan;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The result of a soak test, formatted as text or JSON. */
record SoakReport(
    SoakPlan plan,
    Duration elapsed,
    Map<Kind, Integer> faults,
    Judge.Verdict verdict,
    long checkpoints,
    Pauses pauses) {

  private static List<Kind> losses() {
    return Stream.of(Kind.values()).filter(Kind::costsAMember).toList();
  }

  String asJson() {
    JsonLine counts = new JsonLine();
    Stream.of(Kind.values()).forEach(kind -> counts.put(kind.key(), faults.getOrDefault(kind, 0)));
    JsonLine times = new JsonLine();
    for (Kind kind : losses()) {
      Pauses.Summary pause = pauses.after(kind);
      times.put(
          kind.key(),
          new JsonLine()
              .put("count", pause.count())
              .put("median_ms", pause.medianMs())
              .put("max_ms", pause.maxMs()));
    }
    return new JsonLine()
        .put("spec", plan.compression().toString())
        .put("seed", plan.seed())
        .put("workers", plan.workers())
        .put("min_members", plan.minMembers())
        .put("peer_timeout_ms", plan.peerTimeout().toMillis())
        .put("seconds", (double) elapsed.toMillis() / 1e3)
        .put("rounds", verdict.rounds())
        .put("results", verdict.results())
        .put("rejoins", verdict.rejoins())
        .put("checkpoints", checkpoints)
        .put("faults", counts)
        .put("wrong", verdict.wrong())
        .put("differing", verdict.differing())
        .put("stale", verdict.stale())
        .put("hangs", verdict.hangs())
        .put("failures", verdict.failures())
        .put("pauses", times)
        .put("findings", verdict.findings())
        .toString();
  }

  String asText() {
    List<String> rows = new ArrayList<>();
    rows.add(
        row(
            "run",
            "%d s on %d workers (at least %d), peer timeout %s, seed %d",
            elapsed.toSeconds(),
            plan.workers(),
            plan.minMembers(),
            Quantities.format(plan.peerTimeout()),
            plan.seed()));
    rows.add(row("compression", "%s", plan.compression()));
    rows.add(
        row(
            "rounds",
            "%,d, with %,d results checked, %,d rejoins and %,d complete checkpoints",
            verdict.rounds(),
            verdict.results(),
            verdict.rejoins(),
            checkpoints));
    rows.add(
        row(
            "faults",
            "%s",
            Stream.of(Kind.values())
                .map(kind -> faults.getOrDefault(kind, 0) + " " + words(kind))
                .collect(Collectors.joining(", "))));
    for (Kind kind : losses()) {
      Pauses.Summary pause = pauses.after(kind);
      rows.add(
          pause.count() == 0
              ? row("pause", "%s: not measured", words(kind))
              : row(
                  "pause",
                  "%s: median %,.0f ms, at most %,.0f ms, of %d",
                  words(kind),
                  pause.medianMs(),
                  pause.maxMs(),
                  pause.count()));
    }
    rows.add(
        row(
            verdict.passed() ? "passed" : "FAILED",
            "%d wrong, %d differing, %d stale, %d hangs, %d processes failed",
            verdict.wrong(),
            verdict.differing(),
            verdict.stale(),
            verdict.hangs(),
            verdict.failures()));
    return String.join(System.lineSeparator(), rows);
  }

  private static String words(Kind kind) {
    return kind.key().replace('_', ' ');
  }

  @SuppressWarnings("AnnotateFormatMethod") // The annotation is not worth a dependency.
  private static String row(String label, String format, Object... values) {
    return String.format(Locale.ROOT, "%-15s", label) + String.format(Locale.ROOT, format, values);
  }
}
