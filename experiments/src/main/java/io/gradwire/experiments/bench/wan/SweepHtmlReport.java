package io.gradwire.experiments.bench.wan;

import com.google.gson.JsonArray;
import com.google.gson.JsonObject;
import io.gradwire.experiments.report.ChartPage;
import java.util.List;

/** Renders a sweep's HTML report. */
final class SweepHtmlReport {
  private final ChartPage page = new ChartPage(SweepHtmlReport.class);

  String render(SweepPlan sweep, List<SweepReportEntry> entries) {
    JsonObject data = new JsonObject();
    data.addProperty("name", sweep.name());
    TrainingSweep training = sweep.training();
    if (training != null) {
      data.addProperty("task", training.description());
      data.addProperty("steps", training.steps());
    }
    JsonArray cells = new JsonArray();
    entries.forEach(entry -> cells.add(entry.asJson()));
    data.add("cells", cells);
    return page.render(data);
  }
}
