package io.gradwire.experiments.train;

import io.gradwire.cli.common.JsonLine;
import io.gradwire.cli.common.TextReport;
import io.gradwire.experiments.train.run.LearningCurvePoint;
import io.gradwire.experiments.train.run.StepCost;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.experiments.train.run.TrainingResult;
import io.gradwire.experiments.train.run.TrainingWorkload;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.training.PipelineOptions;
import io.gradwire.transport.internal.LinkProfile;
import java.util.Locale;
import java.util.function.BiConsumer;

/** The result of {@code train}, formatted as text or JSON. */
record TrainingReport(
    String model,
    TrainingWorkload workload,
    TrainingPlan plan,
    WorkerSettings settings,
    TrainingResult result) {
  private static final int SHORT_HASH_CHARS = 16;

  private int servers() {
    return settings.serverSettings().addresses().size();
  }

  private ConsistencyMode consistency() {
    return ConsistencyMode.parse(settings.serverSettings().consistency());
  }

  private double compressionRatio() {
    return result.denseBytes() / result.cost().bytes();
  }

  private double activationRatio() {
    return plan.exactActivationBytes(workload) / result.cost().activationBytes();
  }

  String asJson() {
    StepCost cost = result.cost();
    StepCost dense = result.dense();
    LinkProfile link = settings.transport().link();
    JsonLine line =
        new JsonLine()
            .put("model", model)
            .put("spec", result.compression().toString())
            .put("optimizer", plan.optimizer().name().toLowerCase(Locale.ROOT))
            .put("seed", plan.seed())
            .put("link", link == null ? null : link.toString())
            .put("workers", result.workers())
            .put("servers", servers())
            .put("consistency", consistency().toString())
            .put("parameters", workload.parameters())
            .put("samples", workload.train().size())
            .put("steps_per_epoch", result.stepsPerEpoch())
            .put("steps", result.lastStep())
            .put("first_step", result.firstStep())
            .put("kernels", settings.kernels().resolvedName())
            .put("test_accuracy", result.accuracy())
            .put("test_loss", result.loss())
            .put("weights_sha256", result.weightHashes())
            .put("bytes_total", Math.round(result.bytesTotal()))
            .put("measured_after", cost.measuredAfter())
            .put("measured_steps", cost.steps())
            .put("step_ms", cost.stepMs())
            .put("compute_ms", cost.computeMs())
            .put("encode_ms", cost.encodeMs())
            .put("wire_ms", cost.wireMs())
            .put("decode_ms", cost.decodeMs())
            .put("wait_ms", cost.waitMs())
            .put("bytes_per_step", cost.bytes())
            .put("bytes_received_per_step", cost.bytesReceived())
            .put("samples_per_second", cost.samplesPerSecond())
            .put("max_lead", result.maxLead())
            .put("ratio", compressionRatio())
            .put(
                "frame_ratio",
                (double) Float.BYTES * workload.parameters() / plan.stages() / cost.frameBytes())
            .put("dense_step_ms", dense == null ? null : dense.stepMs());
    plan.replica().shardedWeights().ifPresent(spec -> line.put("weights_spec", spec.toString()));
    PipelineOptions pipeline = plan.pipeline();
    if (pipeline != null) {
      line.put("stages", result.stages())
          .put("replicas", result.replicas())
          .put("micro_batches", Math.min(plan.batch(), pipeline.microBatches()))
          .put("activations", pipeline.activations().compression().toString())
          .put("activation_bytes_per_step", cost.activationBytes())
          .put("activation_ratio", activationRatio());
    }
    if (!settings.site().isEmpty()) {
      line.put("site_bytes_per_step", cost.siteBytes());
    }
    if (!result.curve().isEmpty()) {
      line.put("curve", result.curve());
    }
    return line.toString();
  }

  String asText() {
    TextReport rows = new TextReport();
    addSetUp(rows);
    addMeasurements(rows);
    addComparison(rows);
    addCurve(rows);
    return rows.toString();
  }

  private void addSetUp(TextReport rows) {
    LinkProfile link = settings.transport().link();
    rows.row("task", "%s, %,d parameters", workload.description(), workload.parameters());
    rows.row(
        "run",
        "%,d steps%s on %d x batch %d%s",
        result.lastStep(),
        result.firstStep() == 0 ? "" : " (from step " + result.firstStep() + " here)",
        result.replicas(),
        plan.batch(),
        link == null ? "" : ", emulated link " + link);
    rows.row("compression", "%s", result.compression());
    if (servers() > 0) {

      rows.row(
          "servers",
          "%d, %s%s",
          servers(),
          consistency(),
          consistency().isSync() ? "" : "; the greatest lead was " + result.maxLead());
    }
    plan.replica().shardedWeights().ifPresent(spec -> rows.row("sharded", "weights as %s", spec));
    PipelineOptions pipeline = plan.pipeline();
    if (pipeline != null) {
      rows.row(
          "pipeline",
          "%d stages, %d micro-batches, activations as %s",
          result.stages(),
          Math.min(plan.batch(), pipeline.microBatches()),
          pipeline.activations().compression());
    }
  }

  private void addMeasurements(TextReport rows) {
    StepCost cost = result.cost();
    rows.row("test accuracy", "%.1f%% (loss %.3f)", 100 * result.accuracy(), result.loss());
    addBytes(rows, cost);
    addTimes(rows, cost);
    rows.row("kernels", "%s", settings.kernels().resolvedName());
    if (result.weightsAgree()) {
      rows.row(
          "weights",
          "the same on every %s (SHA-256 %s...)",
          result.stages() == 1 ? "worker" : "replica",
          result.weightHashes().get(0).substring(0, SHORT_HASH_CHARS));
    } else {
      rows.row("weights", "DIFFER between workers: %s", result.weightHashes());
    }
  }

  private void addBytes(TextReport rows, StepCost cost) {
    if ((result.workers() > 1 || servers() > 0) && Double.isFinite(cost.stepMs())) {
      rows.row(
          "bytes a step",
          "%,.0f against %,.0f dense: %,.1f times fewer",
          cost.bytes(),
          result.denseBytes(),
          compressionRatio());
    }
    if (servers() > 0 && Double.isFinite(cost.stepMs())) {
      rows.row(
          "received",
          "%,.0f bytes a step: %,.1f times fewer",
          cost.bytesReceived(),
          result.denseBytes() / cost.bytesReceived());
      rows.row("throughput", "%,.0f samples a second", cost.samplesPerSecond());
    }
    if (cost.activationBytes() > 0) {
      rows.row(
          "activations",
          "%,.0f of those bytes after step %,d: %,.1f times fewer",
          cost.activationBytes(),
          cost.measuredAfter(),
          activationRatio());
    }
    if (cost.siteBytes() > 0) {
      rows.row("between sites", "%,.0f of those bytes", cost.siteBytes());
    }
  }

  private void addTimes(TextReport rows, StepCost cost) {
    StepCost dense = result.dense();
    if (cost.isOverlapped()) {
      rows.row(
          "a step",
          "%.1f ms = compute %.1f + waiting %.1f; behind it encode %.1f + wire %.1f + decode"
              + " %.1f",
          cost.stepMs(),
          cost.computeMs(),
          cost.waitMs(),
          cost.encodeMs(),
          cost.wireMs(),
          cost.decodeMs());
    } else if (Double.isFinite(cost.stepMs())) {
      rows.row(
          "a step",
          "%.1f ms = compute %.1f + encode %.1f + wire %.1f + decode %.1f",
          cost.stepMs(),
          cost.computeMs(),
          cost.encodeMs(),
          cost.wireMs(),
          cost.decodeMs());
    }
    if (dense != null && Double.isFinite(cost.stepMs())) {
      rows.row(
          "speed-up",
          "%.1f times: %d dense steps on this link took %.1f ms each",
          dense.stepMs() / cost.stepMs(),
          dense.steps(),
          dense.stepMs());
    }
    if (compressionRatio() > 1.01 && result.stages() == 1) {
      double savedBits = Byte.SIZE * (result.denseBytes() - cost.bytes());
      rows.row(
          "pays below",
          "%,.0f Mbit/s, where the bytes saved take as long as encode and decode",
          savedBits / (cost.encodeMs() + cost.decodeMs()) / 1e3);
    }
  }

  private void addComparison(TextReport rows) {
    StepCost dense = result.dense();
    StepCost dgc = result.dgc();
    if (dense == null
        || dgc == null
        || result.workers() == 1
        || !Double.isFinite(result.cost().stepMs())) {
      return;
    }
    rows.add("");
    rows.row("on this link", "%12s %10s %9s", "bytes a step", "ms a step", "speed-up");
    BiConsumer<String, StepCost> add =
        (name, cost) ->
            rows.row(
                name,
                "%,12.0f %10.1f %8.1fx",
                cost.bytes(),
                cost.stepMs(),
                dense.stepMs() / cost.stepMs());
    add.accept(result.compression().name(), result.cost());
    add.accept("dgc", dgc);
    add.accept("none", dense);
  }

  private void addCurve(TextReport rows) {
    if (result.curve().isEmpty()) {
      return;
    }
    rows.add("");
    rows.row("after step", "%9s %15s %9s %7s", "seconds", "bytes", "accuracy", "loss");
    for (LearningCurvePoint point : result.curve()) {
      rows.row(
          Long.toString(point.step()),
          "%9.1f %,15d %8.1f%% %7.3f",
          point.seconds(),
          point.bytes(),
          100 * point.testAccuracy(),
          point.testLoss());
    }
  }
}
