package io.gradwire.experiments.train.run;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.experiments.data.ClassificationTask;
import io.gradwire.experiments.data.WordNetDataset;
import io.gradwire.experiments.model.ClassificationWorkload;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.function.BiFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Tag("slow")
class TrainingRunTest {
  private static final ClassificationTask WORDNET = WordNetDataset.load();

  private static TrainingResult train(int workers, String spec, int steps, int batch) {
    ClassificationTask narrow =
        new ClassificationTask(
            "narrow",
            WORDNET.train(),
            WORDNET.test().slice(0, 2000),
            WORDNET.classes(),
            List.of(32),
            0.2,
            steps);
    TrainingPlan plan =
        new TrainingPlan(Compression.parse(spec), steps, batch, narrow.learningRate(), 0, 0);
    return LocalGroup.run(
            workers,
            world ->
                new TrainingRun(
                        world,
                        new ClassificationWorkload(narrow),
                        plan,
                        Duration.ZERO,
                        (step, loss) -> {})
                    .run())
        .get(0);
  }

  @Test
  void wordNetsSplitsHoldEveryDefinitionOnce() {
    ClassificationTask tuning = WORDNET.withValidationSplit();
    assertThat(
            Stream.of(tuning.train(), tuning.test(), WORDNET.test())
                .flatMapToInt(set -> IntStream.of(set.ids()))
                .sorted()
                .toArray())
        .isEqualTo(IntStream.range(0, 117_791).toArray());
    assertThat(IntStream.of(WORDNET.train().ids()).map(WORDNET.train().source()::label).distinct())
        .hasSize(45);
  }

  @Test
  void twoDenseWorkersMatchOneOnTheDoubledBatch() {
    assertThat(train(2, "none", 30, 32).loss())
        .isCloseTo(train(1, "none", 30, 64).loss(), within(1e-4));
  }

  @Test
  void aResumedShardedRunMatchesAnUninterruptedOne(@TempDir Path folder) {
    ClassificationTask narrow =
        new ClassificationTask(
            "narrow",
            WORDNET.train(),
            WORDNET.test().slice(0, 10),
            WORDNET.classes(),
            List.of(4),
            0.2,
            6);
    BiFunction<Integer, Path, TrainingResult> run =
        (stopAt, checkpoint) -> {
          TrainingPlan plan =
              new TrainingPlan(
                  ReplicaOptions.ofSharded(),
                  null,
                  OptimizerKind.ADAM,
                  6,
                  8,
                  0.01,
                  0,
                  0,
                  stopAt,
                  checkpoint,
                  100,
                  0);
          return LocalGroup.run(
                  2,
                  world ->
                      new TrainingRun(
                              world,
                              new ClassificationWorkload(narrow),
                              plan,
                              Duration.ZERO,
                              (step, loss) -> {})
                          .run())
              .get(0);
        };
    run.apply(3, folder);
    TrainingResult resumed = run.apply(6, folder);
    assertThat(resumed.firstStep()).isEqualTo(3);
    assertThat(resumed.weightHashes()).isEqualTo(run.apply(6, null).weightHashes());
  }

  private static TrainingResult scored(ReplicaOptions replica, int stopAt, int evalEvery) {
    ClassificationTask narrow =
        new ClassificationTask(
            "narrow",
            WORDNET.train(),
            WORDNET.test().slice(0, 100),
            WORDNET.classes(),
            List.of(4),
            0.2,
            10);
    TrainingPlan plan =
        new TrainingPlan(
            replica, null, OptimizerKind.NESTEROV, 10, 8, 0.2, 0, 1, stopAt, null, 100, evalEvery);
    return LocalGroup.run(
            2,
            world ->
                new TrainingRun(
                        world,
                        new ClassificationWorkload(narrow),
                        plan,
                        Duration.ZERO,
                        (step, loss) -> {})
                    .run())
        .get(0);
  }

  @ParameterizedTest
  @ValueSource(strings = {"dgc", "local", "local:every=3", "sharded"})
  void aCurveChangesNoWeightAndEndsAtTheResult(String spec) {
    ReplicaOptions replica =
        spec.equals("sharded") ? ReplicaOptions.ofSharded() : ReplicaOptions.of(spec);
    TrainingResult plain = scored(replica, 10, 0);
    TrainingResult result = scored(replica, 10, 4);

    assertThat(plain.curve()).isEmpty();
    assertThat(result.weightHashes()).isEqualTo(plain.weightHashes());
    assertThat(result.curve()).map(LearningCurvePoint::step).containsExactly(4L, 8L, 10L);
    assertThat(result.curve()).map(LearningCurvePoint::seconds).isSorted();
    assertThat(result.curve()).map(LearningCurvePoint::bytes).isSorted();
    assertThat(result.curve())
        .map(LearningCurvePoint::testLoss)
        .doesNotHaveDuplicates()
        .endsWith(plain.loss());
    assertThat((double) result.curve().get(2).bytes()).isLessThan(result.bytesTotal());
  }

  @Test
  void aPointHasTheScoreOfARunThatStopsThere() {
    ReplicaOptions dgc = ReplicaOptions.of("dgc");
    TrainingResult stopped = scored(dgc, 5, 0);
    List<LearningCurvePoint> curve = scored(dgc, 10, 5).curve();

    assertThat(curve).map(LearningCurvePoint::step).containsExactly(5L, 10L);
    assertThat(curve.get(0).testLoss()).isEqualTo(stopped.loss());
    assertThat(curve.get(0).testAccuracy()).isEqualTo(stopped.accuracy());
  }

  /** Always predicting the most common category is right 12% of the time. */
  @Test
  void dgcLearnsFromHundredsOfTimesFewerBytesAndRepeatsExactly() {
    TrainingResult result = train(2, "dgc", 300, 64);

    assertThat(result.accuracy()).isGreaterThan(0.35);
    assertThat(result.denseBytes() / result.cost().bytes()).isGreaterThan(600);
    assertThat(result.weightHashes())
        .hasSize(2)
        .containsOnly(train(2, "dgc", 300, 64).weightHashes().get(0));
  }
}
