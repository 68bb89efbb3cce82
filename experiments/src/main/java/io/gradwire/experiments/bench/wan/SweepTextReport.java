package io.gradwire.experiments.bench.wan;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import io.gradwire.cli.common.TextReport;
import io.gradwire.experiments.report.ChartPage;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * The text printed at the end of a sweep: a row for each training run, and the reports' location.
 */
final class SweepTextReport {
  private SweepTextReport() {}

  static String render(Path folder, List<SweepReportEntry> entries) {
    List<SweepReportEntry> runs =
        entries.stream().filter(entry -> entry.cell().kind().equals(SweepCell.TRAIN)).toList();
    int width =
        runs.stream().mapToInt(entry -> entry.cell().link().toString().length()).max().orElse(1);
    String columns = "%7s  %-" + width + "s %6s %10s %13s %9s  %s";
    TextReport lines = new TextReport();
    if (!runs.isEmpty()) {
      lines.add(
          columns, "workers", "link", "steps", "ms a step", "bytes a step", "accuracy", "spec");
    }
    for (SweepReportEntry run : runs) {
      JsonObject result = run.isDone() ? run.results().get(0).getAsJsonObject() : new JsonObject();
      lines.add(
          columns,
          run.cell().workers(),
          run.cell().link(),
          run.isDone() ? formatNumber("%.0f", 1, result.get("steps")) : "failed",
          formatNumber("%.1f", 1, result.get("step_ms")),
          formatNumber("%,.0f", 1, result.get("bytes_per_step")),
          formatNumber("%.1f%%", 100, result.get("test_accuracy")),
          run.cell().spec());
    }
    lines.add(
        "%d of %d cells are done. Open %s; the CSV files are beside it.",
        entries.stream().filter(SweepReportEntry::isDone).count(),
        entries.size(),
        folder.resolve(ChartPage.FILE));
    return lines.toString();
  }

  private static String formatNumber(String format, double scale, @Nullable JsonElement value) {
    return value == null || value.isJsonNull()
        ? "-"
        : String.format(Locale.ROOT, format, scale * value.getAsDouble());
  }
}
