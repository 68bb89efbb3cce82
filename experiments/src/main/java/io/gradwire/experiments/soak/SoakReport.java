package io.gradwire.experiments.soak;

import io.gradwire.cli.common.JsonLine;
import io.gradwire.experiments.soak.SoakFault.Kind;
import io.gradwire.transport.internal.UnitParser;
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
    SoakChecker.CheckResult result,
    long checkpoints,
    PauseRecorder pauses) {

  private static List<Kind> memberLossKinds() {
    return Stream.of(Kind.values()).filter(Kind::removesMember).toList();
  }

  String asJson() {
    JsonLine counts = new JsonLine();
    Stream.of(Kind.values()).forEach(kind -> counts.put(kind.key(), faults.getOrDefault(kind, 0)));
    JsonLine times = new JsonLine();
    for (Kind kind : memberLossKinds()) {
      PauseRecorder.Summary pause = pauses.summaryOf(kind);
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
        .put("rounds", result.rounds())
        .put("results", result.results())
        .put("rejoins", result.rejoins())
        .put("checkpoints", checkpoints)
        .put("faults", counts)
        .put("wrong", result.wrong())
        .put("differing", result.differing())
        .put("stale", result.stale())
        .put("hangs", result.hangs())
        .put("failures", result.failures())
        .put("pauses", times)
        .put("findings", result.findings())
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
            UnitParser.format(plan.peerTimeout()),
            plan.seed()));
    rows.add(row("compression", "%s", plan.compression()));
    rows.add(
        row(
            "rounds",
            "%,d, with %,d results checked, %,d rejoins and %,d complete checkpoints",
            result.rounds(),
            result.results(),
            result.rejoins(),
            checkpoints));
    rows.add(
        row(
            "faults",
            "%s",
            Stream.of(Kind.values())
                .map(kind -> faults.getOrDefault(kind, 0) + " " + label(kind))
                .collect(Collectors.joining(", "))));
    for (Kind kind : memberLossKinds()) {
      PauseRecorder.Summary pause = pauses.summaryOf(kind);
      rows.add(
          pause.count() == 0
              ? row("pause", "%s: not measured", label(kind))
              : row(
                  "pause",
                  "%s: median %,.0f ms, at most %,.0f ms, of %d",
                  label(kind),
                  pause.medianMs(),
                  pause.maxMs(),
                  pause.count()));
    }
    rows.add(
        row(
            result.passed() ? "passed" : "FAILED",
            "%d wrong, %d differing, %d stale, %d hangs, %d processes failed",
            result.wrong(),
            result.differing(),
            result.stale(),
            result.hangs(),
            result.failures()));
    return String.join(System.lineSeparator(), rows);
  }

  private static String label(Kind kind) {
    return kind.key().replace('_', ' ');
  }

  @SuppressWarnings("AnnotateFormatMethod") // The annotation is not worth a dependency.
  private static String row(String label, String format, Object... values) {
    return String.format(Locale.ROOT, "%-15s", label) + String.format(Locale.ROOT, format, values);
  }
}
