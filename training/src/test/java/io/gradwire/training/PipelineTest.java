package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.GradwireException;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.function.Function;
import java.util.function.LongFunction;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests the pipeline worker with a stage that needs no framework. */
class PipelineTest {
  private static final PipelineOptions TWO = PipelineOptions.ofStages(2);
  private static final String AQSGD = "aqsgd:forward=2,backward=4";

  private interface Work<T> {
    T run(Pipeline<float[][]> pipeline, LinearStage stage) throws Exception;
  }

  private static <T> List<T> run(int size, PipelineOptions options, Work<T> work) {
    return LocalGroup.run(
        size,
        world -> {
          LinearStage stage = new LinearStage();
          try (Pipeline<float[][]> pipeline = stage.open(world, options)) {
            return work.run(pipeline, stage);
          }
        });
  }

  private static float[][] rows(long[] samples) {
    return Arrays.stream(samples)
        .mapToObj(id -> LocalGroup.gaussian(id, LinearStage.WIDTH))
        .toArray(float[][]::new);
  }

  /** Trains the model towards the identity function. */
  private static double train(Pipeline<float[][]> pipeline, long... samples) {
    return pipeline.train(samples, rows(samples), rows(samples)).orElse(0);
  }

  private static double train(Pipeline<float[][]> pipeline) {
    long first = 100L * pipeline.replica();
    return train(pipeline, LongStream.range(first, first + 8).toArray());
  }

  /**
   * Returns what each worker's training throws. The world must then be usable for another pipeline.
   */
  private static List<Throwable> failures(int size, PipelineOptions options, Work<?> work) {
    return LocalGroup.run(
        size,
        world -> {
          LinearStage stage = new LinearStage();
          Throwable thrown =
              catchThrowable(
                  () -> {
                    try (Pipeline<float[][]> pipeline = stage.open(world, options)) {
                      work.run(pipeline, stage);
                    }
                  });
          try (Pipeline<float[][]> again = new LinearStage().open(world, options)) {
            train(again);
          }
          return thrown;
        });
  }

  private static int trainOn(Pipeline<float[][]> pipeline) {
    while (pipeline.step() < 100) {
      train(pipeline);
    }
    return 0;
  }

  @Test
  void eachBoundaryPutsThreeMoreMicroBatchesInFlight() {
    assertThat(
            run(
                3,
                PipelineOptions.ofStages(3),
                (pipeline, stage) -> {
                  train(pipeline);
                  return stage.order.toString();
                }))
        .containsExactly("FFFFFFFBFBBBBBBB", "FFFFBFBFBFBFBBBB", "FBFBFBFBFBFBFBFB");
  }

  @Test
  void stagesThatEndEarlyDoNotDisturbThoseThatStillEvaluate() {
    float[][] rows = rows(LongStream.range(0, 300).toArray());
    CountDownLatch firstHasClosed = new CountDownLatch(1);
    List<Double> losses =
        run(
            3,
            PipelineOptions.ofStages(3),
            (pipeline, stage) -> {
              if (pipeline.stage() == 1) {
                firstHasClosed.await();
              }
              double loss = pipeline.evaluate(rows.length, rows, rows).orElse(0);
              pipeline.close();
              firstHasClosed.countDown();
              return loss;
            });
    assertThat(losses.get(2)).isCloseTo(LinearStage.WIDTH * Math.pow(1 - 0.512, 2), within(1.0));
  }

  @Test
  void anEvaluationBetweenStepsChangesNeitherTheBuffersNorTheBytesCounted() {
    float[][] rows = rows(LongStream.range(0, 5).toArray());
    Function<Boolean, List<List<Object>>> lossAndBytes =
        evaluates ->
            run(
                2,
                TWO.microBatches(2).activations("aqsgd"),
                (pipeline, stage) -> {
                  double loss = 0;
                  for (int step = 0; step < 4; step++) {
                    if (evaluates) {
                      pipeline.evaluate(rows.length, rows, rows);
                    }
                    loss = train(pipeline);
                  }
                  return List.of(loss, pipeline.activationBytesSent());
                });
    assertThat(lossAndBytes.apply(true)).isEqualTo(lossAndBytes.apply(false));
  }

  @Test
  void aqsgdLearnsFromFarFewerBytes() {
    Function<String, List<double[]>> lossAndBytes =
        spec ->
            run(
                2,
                TWO.microBatches(2).activations(spec),
                (pipeline, stage) -> {
                  double first = train(pipeline);
                  long before = pipeline.activationBytesSent();
                  double last = first;
                  while (pipeline.step() < 30) {
                    last = train(pipeline);
                  }
                  return new double[] {last / first, pipeline.activationBytesSent() - before};
                });
    List<double[]> exact = lossAndBytes.apply("none");
    List<double[]> aqsgd = lossAndBytes.apply(AQSGD);
    assertThat(aqsgd.get(1)[0]).isLessThan(0.01).isLessThan(1.5 * exact.get(1)[0]);
    assertThat(aqsgd.get(0)[1] + aqsgd.get(1)[1])
        .isLessThan((exact.get(0)[1] + exact.get(1)[1]) / 8);
  }

  @Test
  void aSlowLinkChangesNoBit() {
    Function<Map<String, String>, List<float[]>> weights =
        link ->
            LocalGroup.run(
                2,
                link,
                world -> {
                  LinearStage stage = new LinearStage();
                  try (Pipeline<float[][]> pipeline = stage.open(world, TWO.activations(AQSGD))) {
                    IntStream.range(0, 3).forEach(step -> train(pipeline));
                  }
                  return stage.weights;
                });
    assertThat(weights.apply(Map.of("GRADWIRE_LINK", "10mbit,4ms")))
        .containsExactlyElementsOf(weights.apply(Map.of()));
  }

  @Test
  void aStageThatThrowsEndsThePipelineEverywhereAndIsNamed() {
    List<Throwable> failures =
        failures(
            6,
            PipelineOptions.ofStages(3),
            (pipeline, stage) -> {
              stage.beforeForward =
                  () -> {
                    if (pipeline.stage() == 1 && pipeline.replica() == 1 && pipeline.step() == 1) {
                      throw new ArithmeticException("a bug");
                    }
                  };
              return trainOn(pipeline);
            });
    assertThat(failures.remove(4)).isInstanceOf(ArithmeticException.class);
    assertThat(failures)
        .allSatisfy(
            failure ->
                assertThat(failure)
                    .isInstanceOf(GradwireException.class)
                    .hasMessageContaining("stage 1 of replica 1 failed with")
                    .hasMessageContaining("a bug"));
  }

  @Test
  void aWorkerThatClosesBetweenBatchesIsALossToAll() {
    assertThat(
            failures(
                4,
                TWO,
                (pipeline, stage) -> {
                  train(pipeline);
                  if (pipeline.stage() == 1 && pipeline.replica() == 0) {
                    throw new ArithmeticException("a bug");
                  }
                  return trainOn(pipeline);
                }))
        .doesNotContainNull();
  }

  @Test
  void stagesWithOtherSamplesOrCallsFailAtOnce() {
    assertThat(failures(2, TWO, (pipeline, stage) -> train(pipeline, 1, 2, 3 + pipeline.stage())))
        .allSatisfy(
            failure ->
                assertThat(failure)
                    .hasMessageContaining(
                        "stage 1 has sample 4, but the stage before has sample 3"));
    assertThat(
            failures(
                2,
                TWO,
                (pipeline, stage) -> {
                  if (pipeline.stage() == 0) {
                    pipeline.endEpoch();
                  }
                  return train(pipeline);
                }))
        .allSatisfy(
            failure -> assertThat(failure).hasMessageContaining("the stage before calls endEpoch"));
    assertThat(
            failures(
                2, TWO, (pipeline, stage) -> pipeline.train(new long[1], null, new float[1][])))
        .allSatisfy(failure -> assertThat(failure).hasMessageContaining("inputs, which are null"));
  }

  @Test
  void optionsAreComparedAndCheckedAtTheStart() {
    LocalGroup.run(
        3,
        world -> {
          assertThatThrownBy(() -> new LinearStage().open(world, TWO))
              .hasMessageContaining("3 workers cannot run 2 stages");
          PipelineOptions own = PipelineOptions.ofStages(3).microBatches(world.rank() == 2 ? 4 : 8);
          return assertThatThrownBy(() -> new LinearStage().open(world, own))
              .isInstanceOf(MismatchException.class)
              .hasMessageContaining("4 micro-batches");
        });
  }

  @Test
  void aStageWhoseGradientIsNotFiniteSkipsItsUpdateAndStaysInStep() {
    run(
        2,
        TWO.activations(AQSGD),
        (pipeline, stage) -> {
          float[] before = stage.weights.clone();
          stage.beforeUpdate = gradient -> gradient[0] /= pipeline.stage();
          train(pipeline);
          assertThat(Arrays.equals(stage.weights, before)).isEqualTo(pipeline.stage() == 0);

          // A sample that is not finite spoils every stage's gradient, and no later step.
          stage.beforeUpdate = gradient -> {};
          before = stage.weights.clone();
          float[][] spoilt = rows(new long[] {0, 1});
          spoilt[1][5] = Float.NaN;
          pipeline.train(new long[] {0, 1}, spoilt, rows(new long[] {0, 1}));
          assertThat(stage.weights).isEqualTo(before);
          assertThat(pipeline.lastRound().orElseThrow().leftOut())
              .containsValue(Round.Reason.NOT_FINITE);
          assertThat(train(pipeline)).isFinite();
          assertThat(stage.weights).isNotEqualTo(before);
          return assertThat(pipeline.step()).isEqualTo(3);
        });
  }

  @Test
  void allStagesResumeFromTheSameSaveWheneverAWorkerWasKilled(@TempDir Path root) throws Exception {
    Function<Pipeline<?>, Path> own = pipeline -> root.resolve("machine" + pipeline.stage());
    PipelineOptions options = TWO.activations(AQSGD);
    List<float[]> unbroken =
        run(
            2,
            options,
            (pipeline, stage) -> {
              while (pipeline.step() < 3) {
                train(pipeline);
                pipeline.save(own.apply(pipeline));
              }
              train(pipeline);
              return stage.weights;
            });
    assertThat(SavedCheckpointFiles.steps(root.resolve("machine0"))).containsExactly(2, 3);
    LongFunction<List<float[]>> resumedAt =
        step ->
            run(
                2,
                options,
                (pipeline, stage) -> {
                  pipeline.restore(own.apply(pipeline));
                  assertThat(pipeline.step()).isEqualTo(step);
                  while (pipeline.step() < 4) {
                    train(pipeline);
                  }
                  return stage.weights;
                });

    // Both workers had written their files, but only one had written its seal.
    SavedCheckpointFiles.delete(root.resolve("machine1"), 3, ".*seal");
    assertThat(resumedAt.apply(3)).containsExactlyElementsOf(unbroken);

    // Only one had written its files.
    SavedCheckpointFiles.delete(root.resolve("machine0"), 3, ".*seal");
    SavedCheckpointFiles.delete(root.resolve("machine1"), 3, ".*");
    assertThat(resumedAt.apply(2)).containsExactlyElementsOf(unbroken);
  }

  @Test
  void stagesOfDifferentRunsAreNotResumedTogether(@TempDir Path root) {
    for (String name : List.of("run0", "run1")) {
      run(
          2,
          TWO,
          (pipeline, stage) -> {
            train(pipeline);
            pipeline.save(root.resolve(name));
            return stage;
          });
    }
    run(
        2,
        TWO,
        (pipeline, stage) ->
            assertThatThrownBy(() -> pipeline.restore(root.resolve("run" + pipeline.stage())))
                .isInstanceOf(CheckpointException.class)
                .hasMessageContaining("checkpoints of different runs"));
  }

  @Test
  void savesThatFailDoNotPileUp(@TempDir Path folder) {
    run(
        2,
        TWO.activations(AQSGD),
        (pipeline, stage) -> {
          train(pipeline);
          pipeline.save(folder);
          train(pipeline);
          if (pipeline.stage() == 1) {
            stage.beforeState =
                () -> {
                  throw new CheckpointException("the disk is full");
                };
          }
          for (int attempt = 0; attempt < 3; attempt++) {
            assertThatThrownBy(() -> pipeline.save(folder)).hasMessageContaining("disk is full");
          }
          stage.beforeState = () -> {};
          pipeline.restore(folder);
          return assertThat(pipeline.step()).isEqualTo(1);
        });
    assertThat(SavedCheckpointFiles.steps(folder)).containsExactly(1);
  }

  @Test
  void aDamagedFileChangesNoStageAndAnIntactOneResumesWithMoreReplicas(@TempDir Path folder) {
    run(
        2,
        TWO.activations(AQSGD),
        (pipeline, stage) -> {
          train(pipeline);
          pipeline.save(folder);
          train(pipeline);
          pipeline.save(folder);
          train(pipeline);
          if (pipeline.stage() == 1) {
            Files.writeString(SavedCheckpointFiles.ofRank(folder, 2, 1), "x");
          }
          assertThatThrownBy(() -> pipeline.restore(folder))
              .isInstanceOf(CheckpointException.class)
              .hasMessageContaining("the checkpoint before");
          train(pipeline);
          assertThat(pipeline.step()).isEqualTo(4);
          pipeline.save(folder);
          return 0;
        });
    run(
        4,
        TWO.activations(AQSGD),
        (pipeline, stage) -> {
          pipeline.restore(folder);
          train(pipeline);
          return assertThat(pipeline.step()).isEqualTo(5);
        });
    run(
        1,
        PipelineOptions.ofStages(1),
        (pipeline, stage) ->
            assertThatThrownBy(() -> pipeline.resume(folder))
                .hasMessageContaining("saved by 2 stages"));
  }

  private static List<float[]> trainLocally(int steps, Path folder) {
    List<LinearStage> stages =
        run(
            4,
            TWO.gradients("local:density=0.1,lead=2"),
            (pipeline, stage) -> {
              pipeline.resume(folder);
              while (pipeline.step() < steps) {
                train(pipeline);
                if (pipeline.step() == 5) {
                  pipeline.save(folder);
                }
              }
              return stage;
            });
    return stages.stream().map(stage -> stage.weights).toList();
  }

  @Test
  void underLocalUpdatesTheReplicasOfAStageEndEqualAndResumeExactly(@TempDir Path folder) {
    List<float[]> straight = trainLocally(30, folder);

    assertThat(straight.subList(2, 4)).containsExactly(straight.get(0), straight.get(1));
    assertThat(straight.get(0)[0] * straight.get(1)[0]).isCloseTo(1, within(0.1f));
    assertThat(trainLocally(30, folder)).containsExactlyElementsOf(straight);
  }
}
