package io.gradwire.experiments.soak;

import io.gradwire.cli.common.JsonLine;
import io.gradwire.cli.common.TextReport;
import io.gradwire.experiments.soak.SoakFault.Kind;
import io.gradwire.transport.internal.UnitParser;
import java.time.Duration;
import java.util.List;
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
    FaultPauseRecorder pauses) {

  private static List<Kind> memberLossKinds() {
    return Stream.of(Kind.values()).filter(Kind::removesMember).toList();
  }

  String asJson() {
    JsonLine counts = new JsonLine();
    Stream.of(Kind.values()).forEach(kind -> counts.put(kind.key(), faults.getOrDefault(kind, 0)));
    JsonLine times = new JsonLine();
    memberLossKinds().forEach(kind -> times.put(kind.key(), pauses.summaryOf(kind)));
    return new JsonLine()
        .put("spec", plan.compression().toString())
        .put("seed", plan.seed())
        .put("workers", plan.workers())
        .put("min_members", plan.minMembers())
        .put("peer_timeout_ms", plan.peerTimeout().toMillis())
        .put("seconds", (double) elapsed.toMillis() / 1e3)
        .putAll(result)
        .put("checkpoints", checkpoints)
        .put("faults", counts)
        .put("pauses", times)
        .toString();
  }

  String asText() {
    TextReport rows = new TextReport();
    rows.row(
        "run",
        "%d s on %d workers (at least %d), peer timeout %s, seed %d",
        elapsed.toSeconds(),
        plan.workers(),
        plan.minMembers(),
        UnitParser.format(plan.peerTimeout()),
        plan.seed());
    rows.row("compression", "%s", plan.compression());
    rows.row(
        "rounds",
        "%,d, with %,d results checked, %,d rejoins and %,d complete checkpoints",
        result.rounds(),
        result.results(),
        result.rejoins(),
        checkpoints);
    rows.row(
        "faults",
        "%s",
        Stream.of(Kind.values())
            .map(kind -> faults.getOrDefault(kind, 0) + " " + label(kind))
            .collect(Collectors.joining(", ")));
    for (Kind kind : memberLossKinds()) {
      FaultPauseRecorder.Summary pause = pauses.summaryOf(kind);
      if (pause.count() == 0) {
        rows.row("pause", "%s: not measured", label(kind));
      } else {
        rows.row(
            "pause",
            "%s: median %,.0f ms, at most %,.0f ms, of %d",
            label(kind),
            pause.medianMs(),
            pause.maxMs(),
            pause.count());
      }
    }
    rows.row(
        result.passed() ? "passed" : "FAILED",
        "%d wrong, %d differing, %d stale, %d hangs, %d processes failed",
        result.wrong(),
        result.differing(),
        result.stale(),
        result.hangs(),
        result.failures());
    return rows.toString();
  }

  private static String label(Kind kind) {
    return kind.key().replace('_', ' ');
  }
}
