package io.gradwire.experiments.bench.accuracy;

import io.gradwire.compress.NonFiniteException;
import io.gradwire.experiments.train.run.OptimizerKind;
import io.gradwire.experiments.train.run.TrainableModel;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.experiments.train.run.TrainingResult;
import io.gradwire.experiments.train.run.TrainingRun;
import io.gradwire.experiments.train.run.TrainingWorkload;
import java.time.Duration;
import java.util.Locale;

/**
 * The settings of one training run, which identify it in a sweep's folder.
 *
 * @param spec as the user wrote it
 * @param validates whether it tests on the end of the training set
 */
record AccuracyRun(
    AccuracyTask task,
    OptimizerKind optimizer,
    int workers,
    int steps,
    String spec,
    double learningRate,
    long seed,
    boolean validates) {

  static final String DENSE = "none";

  AccuracyRun withRate(double rate) {
    return new AccuracyRun(task, optimizer, workers, steps, spec, rate, seed, validates);
  }

  /** Names what the runs of one table share. */
  String title() {
    return String.format(
        Locale.ROOT,
        "%s, %d workers, %d steps of %s",
        task,
        workers,
        steps,
        optimizer == OptimizerKind.NESTEROV ? "sgd" : optimizer.name().toLowerCase(Locale.ROOT));
  }

  /** Trains. A run that diverges has no loss. */
  AccuracyResult train(AccuracyWorkloads workloads) {
    TrainingWorkload workload = workloads.of(task, validates);
    float[] pretrained = workloads.pretrainedWeights(task);
    int threads = spec.equals(DENSE) && task.allowsOneLargeBatch() ? 1 : workers;
    int scheduleSteps = task.hasConstantRate() ? Integer.MAX_VALUE : steps;
    TrainingPlan plan =
        InProcessJob.plan(
            spec,
            optimizer,
            steps,
            scheduleSteps,
            task.batch * workers / threads,
            learningRate,
            seed);
    long startNs = System.nanoTime();
    try {
      TrainingResult result =
          InProcessJob.run(
              threads,
              world -> {
                try (TrainableModel model = workload.createModel(plan, world.rank())) {
                  if (pretrained.length > 0) {
                    model.setWeights(pretrained);
                  }
                  return new TrainingRun(world, workload, plan, Duration.ZERO, (step, loss) -> {})
                      .run(model);
                }
              });
      if (!result.weightsAgree()) {
        throw new IllegalStateException("the workers' weights differ after " + this);
      }
      boolean dense = spec.equals(DENSE);
      return new AccuracyResult(
          this,
          result.loss(),
          result.accuracy(),
          dense ? 1 : result.denseBytes() / result.cost().bytes(),
          dense ? 1 : result.denseBytes() * steps / result.bytesTotal(),
          (System.nanoTime() - startNs) / 1e9);
    } catch (NonFiniteException e) {
      return new AccuracyResult(
          this, Double.NaN, 0, Double.NaN, Double.NaN, (System.nanoTime() - startNs) / 1e9);
    }
  }
}
