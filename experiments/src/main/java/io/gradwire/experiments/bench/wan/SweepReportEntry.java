package io.gradwire.experiments.bench.wan;

import com.google.gson.JsonArray;
import com.google.gson.JsonObject;
import io.gradwire.transport.internal.LinkProfile;
import org.jspecify.annotations.Nullable;

/**
 * A cell with its latest result, which is null if it has not run. All reports are built from these.
 */
record SweepReportEntry(String name, SweepCell cell, @Nullable SweepCellResult outcome) {
  boolean isDone() {
    return outcome != null && outcome.error() == null;
  }

  JsonArray results() {
    return outcome == null ? new JsonArray() : outcome.results();
  }

  JsonObject asJson() {
    LinkProfile link = cell.link();
    JsonObject json = new JsonObject();
    json.addProperty("name", name);
    json.addProperty("kind", cell.kind());
    json.addProperty("link", link.toString());
    json.addProperty("mbit", SweepPlan.bitsPerSecond(link) / 1e6);
    json.addProperty("rtt_ms", link.roundTrip().toNanos() / 1e6);
    json.addProperty("jitter_ms", link.jitter().toNanos() / 1e6);
    json.addProperty("workers", cell.workers());
    json.addProperty("spec", cell.spec());
    json.addProperty("status", outcome == null ? "pending" : isDone() ? "done" : "failed");
    if (outcome != null) {
      json.addProperty("error", outcome.error());
      json.addProperty("cell_seconds", outcome.seconds());
      json.addProperty("finished", outcome.finished());
      json.addProperty("machine", outcome.machine().description());
      json.addProperty("cores", outcome.machine().cores());
      json.addProperty("jdk", outcome.machine().jdk());
      json.addProperty("version", outcome.machine().version());
    }
    json.add("results", results());
    return json;
  }
}
