package io.gradwire.workloads.internal;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.workloads.internal.data.Task;
import io.gradwire.workloads.internal.data.WordNet;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.function.BiFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class TrainingRunTest {
  private static final Task WORDNET = WordNet.load();

  private static TrainingResult train(int workers, String spec, int steps, int batch) {
    Task narrow =
        new Task(
            "narrow",
            WORDNET.train(),
            WORDNET.test().slice(0, 2000),
            WORDNET.classes(),
            List.of(32),
            0.2,
            steps);
    TrainingPlan plan =
        new TrainingPlan(Compression.parse(spec), steps, batch, narrow.rate(), 0, 0);
    return LocalGroup.run(
            workers,
            world ->
                new TrainingRun(
                        world, new Classification(narrow), plan, Duration.ZERO, (step, loss) -> {})
                    .run())
        .get(0);
  }

  @Test
  void wordNetsSplitsHoldEveryDefinitionOnce() {
    Task tuning = WORDNET.validating();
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
  void aShardedRunThatStopsAndGoesOnEndsWhereAStraightOneDoes(@TempDir Path folder) {
    Task narrow =
        new Task(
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
                  Optimizer.ADAM,
                  6,
                  8,
                  0.01,
                  0,
                  0,
                  stopAt,
                  checkpoint,
                  100);
          return LocalGroup.run(
                  2,
                  world ->
                      new TrainingRun(
                              world,
                              new Classification(narrow),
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

  /** Always naming the commonest category is right 12% of the time. */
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
