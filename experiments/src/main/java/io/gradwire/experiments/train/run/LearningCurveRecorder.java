package io.gradwire.experiments.train.run;

import io.gradwire.experiments.report.MeasurementGatherer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Locale;
import java.util.function.LongSupplier;

/**
 * Records one worker's part of the learning curve for {@code --eval-every}.
 *
 * <p>Pausing the clock to evaluate would distort the times, because an exchange that overlaps the
 * steps would finish for free during the pause. So the clock never stops. At an evaluation step the
 * weights are only copied, which counts as training time, and the copies are evaluated after the
 * run.
 */
final class LearningCurveRecorder {
  /**
   * Snapshots may use a quarter of the heap. Several workers may share a machine, and each heap is
   * by default a quarter of its memory.
   */
  private static final int HEAP_DIVISOR = 4;

  private record Cost(long step, long elapsedNs, long bytes) {}

  @SuppressWarnings("ArrayRecordComponent") // Never compared.
  private record Snapshot(Cost cost, float[] weights) {}

  private final TrainingPlan plan;
  private final LongSupplier bytesSent;

  /** Allocated before the run, so that no step pays for their page faults. */
  private final Deque<float[]> freeBuffers = new ArrayDeque<>();

  private final List<Snapshot> snapshots = new ArrayList<>();
  private boolean running;
  private long startNs;
  private Cost total = new Cost(0, 0, 0);

  LearningCurveRecorder(TrainingPlan plan, TrainingWorkload workload, LongSupplier bytesSent) {
    this.plan = plan;
    this.bytesSent = bytesSent;
    for (int i = 0; i < snapshotCount(plan); i++) {
      freeBuffers.add(new float[Math.toIntExact(workload.parameters())]);
    }
  }

  /** The last step needs no snapshot, because the run evaluates its final weights anyway. */
  private static int snapshotCount(TrainingPlan plan) {
    return plan.evalEvery() == 0 ? 0 : (plan.stopAt() - 1) / plan.evalEvery();
  }

  static void requireEnoughHeap(TrainingPlan plan, TrainingWorkload workload) {
    long availableBytes = Runtime.getRuntime().maxMemory() / HEAP_DIVISOR;
    long maxSnapshots = availableBytes / (Float.BYTES * workload.parameters());
    if (snapshotCount(plan) > maxSnapshots) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "evaluating every %d steps keeps %d copies of the weights, but a quarter of the heap"
                  + " holds %d; use --eval-every %d or more, or raise -Xmx in JAVA_OPTS",
              plan.evalEvery(),
              snapshotCount(plan),
              maxSnapshots,
              (plan.stopAt() - 1) / (maxSnapshots + 1) + 1));
    }
  }

  /** Starts the clock for a run that starts or resumes at {@code firstStep}. */
  void begin(long firstStep) {
    running = plan.evalEvery() > 0;
    total = new Cost(Math.max(firstStep, plan.stopAt()), 0, 0);
    startNs = System.nanoTime();
  }

  private Cost costAt(long step) {
    return new Cost(step, System.nanoTime() - startNs, bytesSent.getAsLong());
  }

  void onStep(long step, TrainableModel model) {
    if (running && step % plan.evalEvery() == 0 && step < plan.stopAt()) {
      Cost cost = costAt(step);
      float[] weights = freeBuffers.remove();
      model.weights().read(0, weights, 0, weights.length);
      snapshots.add(new Snapshot(cost, weights));
    }
  }

  /** Stops the clock. Called once the model has its final weights. */
  void end() {
    running = false;
    total = costAt(total.step());
  }

  /**
   * Evaluates the snapshots and returns the curve. All workers must call it together. It overwrites
   * the model's weights, so the caller passes the final weights' metrics.
   */
  List<LearningCurvePoint> evaluate(
      MeasurementGatherer group,
      TestSetEvaluator evaluator,
      TrainableModel model,
      TestSetEvaluator.TestMetrics finalMetrics) {
    if (plan.evalEvery() == 0) {
      return List.of();
    }
    List<LearningCurvePoint> points = new ArrayList<>();
    for (Snapshot snapshot : snapshots) {
      model.setWeights(snapshot.weights());
      points.add(aggregate(group, snapshot.cost(), evaluator.evaluate(model)));
    }
    points.add(aggregate(group, total, finalMetrics));
    return points;
  }

  private static LearningCurvePoint aggregate(
      MeasurementGatherer group, Cost own, TestSetEvaluator.TestMetrics metrics) {
    List<double[]> all = group.gather(own.elapsedNs() / 1e9, (double) own.bytes());
    return new LearningCurvePoint(
        own.step(),
        all.stream().mapToDouble(each -> each[0]).max().orElseThrow(),
        Math.round(all.stream().mapToDouble(each -> each[1]).average().orElseThrow()),
        metrics.accuracy(),
        metrics.loss());
  }
}
