package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.optimize.api.BaseTrainingListener;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.learning.config.Sgd;
import org.nd4j.linalg.schedule.ScheduleType;
import org.nd4j.linalg.schedule.StepSchedule;

/** Stopping and resuming through a replica's checkpoints. */
@Tag("slow")
class Dl4jResumeTest {
  private static final ReplicaOptions DGC = ReplicaOptions.of("dgc:density=0.05,warmup=15");
  private static final Supplier<IUpdater> NESTEROV =
      () -> new Nesterovs(new StepSchedule(ScheduleType.ITERATION, 0.1, 0.5, 7), 0.9);

  @TempDir Path folder;

  /**
   * Trains on batches {@code from} to {@code to} in a new group, and saves after each of {@code
   * saves}.
   */
  private float[] train(
      int workers,
      ReplicaOptions options,
      Supplier<IUpdater> updater,
      int from,
      int to,
      Integer... saves) {
    return LocalGroup.run(
            workers,
            world -> {
              MultiLayerNetwork net =
                  Dl4jTestModels.mlp(
                      Dl4jTestModels.config(updater.get()).seed(1 + from + world.rank()));
              try (Replica replica = GradwireDl4j.attach(net, world, options)) {
                if (from > 0) {
                  replica.restore(folder);
                  assertThat(replica.step()).isEqualTo(from / options.batchesPerRound());
                }
                for (int batch = from; batch < to; batch++) {
                  net.fit(Dl4jTestModels.batch(100L * batch + world.rank(), batch == 10 ? 3 : 8));
                  if (List.of(saves).contains(batch + 1)) {
                    replica.save(folder);
                  }
                }
              }
              return Dl4jTestModels.weights(net);
            })
        .get(workers - 1);
  }

  private List<String> files() {
    return Stream.of(folder.toFile().list()).sorted().toList();
  }

  static Stream<Arguments> ways() {
    Supplier<IUpdater> adam =
        () -> new Adam(new StepSchedule(ScheduleType.ITERATION, 0.01, 0.5, 3));
    return Stream.of(
        Arguments.of(DGC, NESTEROV),
        Arguments.of(ReplicaOptions.ofSharded(), adam),
        Arguments.of(
            ReplicaOptions.ofSharded(Compression.parse("int8"), Compression.parse("int4"))
                .batchesPerRound(4),
            adam),
        Arguments.of(ReplicaOptions.of("none"), NESTEROV),
        Arguments.of(ReplicaOptions.of("topk:density=0.1"), adam),
        Arguments.of(ReplicaOptions.of("topk:density=0.1").batchesPerRound(4), adam));
  }

  @ParameterizedTest
  @MethodSource("ways")
  void tenBatchesARestartAndTenBatchesEqualTwenty(
      ReplicaOptions options, Supplier<IUpdater> updater) {
    train(2, options, updater, 0, 10, 10);

    assertThat(train(2, options, updater, 10, 20)).isEqualTo(train(2, options, updater, 0, 20));
  }

  @Test
  void twoWorkersTakeUpTheShardsOfThree() {
    List<float[]> ends =
        Stream.of(ReplicaOptions.of("none"), Dl4jShardingTest.LOSSLESS)
            .map(
                options -> {
                  files().forEach(name -> folder.resolve(name).toFile().delete());
                  train(3, options, () -> new Adam(0.01), 0, 5, 5);
                  return train(2, options, () -> new Adam(0.01), 5, 10);
                })
            .toList();
    assertThat(ends.get(1)).containsExactly(ends.get(0), within(1e-5f));
  }

  @Test
  void aCheckpointFromAnEpochsLastListenerResumesInTheNextEpoch() {
    List<float[]> ends =
        Stream.of(false, true)
            .map(
                resumes ->
                    LocalGroup.run(
                            2,
                            world -> {
                              MultiLayerNetwork net =
                                  Dl4jTestModels.mlp(
                                      Dl4jTestModels.config(
                                          new Adam(
                                              new StepSchedule(ScheduleType.EPOCH, 0.01, 0.5, 1))));
                              try (Replica replica = GradwireDl4j.attach(net, world, "topk")) {
                                assertThat(replica.resume(folder)).isEqualTo(resumes);
                                net.addListeners(
                                    new BaseTrainingListener() {
                                      @Override
                                      public void onEpochEnd(Model model) {
                                        if (replica.epoch() == 1) {
                                          replica.save(folder);
                                        }
                                      }
                                    });
                                while (replica.epoch() < 3) {
                                  net.fit(
                                      Dl4jTestModels.iterator(
                                          Dl4jTestModels.batches(world.rank(), 8, 8)));
                                }
                              }
                              return Dl4jTestModels.weights(net);
                            })
                        .get(0))
            .toList();

    assertThat(ends.get(1)).isEqualTo(ends.get(0));
  }

  @Test
  void aCheckpointThatOneRankNeverWroteFallsBackToThePreviousOne() throws Exception {
    train(2, DGC, NESTEROV, 0, 15, 5, 10, 15);
    List<String> saved = files();
    assertThat(saved.stream().map(name -> name.replaceFirst("\\.run-[^.]*", "")))
        .containsExactly(
            "step-000000010.of-2.seal",
            "step-000000010.rank-0.of-2.checkpoint",
            "step-000000010.rank-1.of-2.checkpoint",
            "step-000000015.of-2.seal",
            "step-000000015.rank-0.of-2.checkpoint",
            "step-000000015.rank-1.of-2.checkpoint");
    Files.delete(folder.resolve(saved.get(3)));
    Files.move(
        folder.resolve(saved.get(5)), folder.resolve("." + saved.get(5) + ".0123456789abcdef.tmp"));

    assertThat(train(2, DGC, NESTEROV, 10, 20, 20)).isEqualTo(train(2, DGC, NESTEROV, 0, 20));
    assertThat(files()).containsAll(saved.subList(0, 3)).noneMatch(name -> name.contains("015."));
  }

  @ParameterizedTest
  @MethodSource("waysWithDropout")
  void dropoutContinuesItsRandomSequence(ReplicaOptions options) {
    LocalGroup.Work<float[]> toStepSix =
        world -> {
          MultiLayerNetwork net =
              Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(0.1)).dropOut(0.5));
          Nd4j.getRandom().setSeed(world.rank() + 1);
          try (Replica replica = GradwireDl4j.attach(net, world, options)) {
            replica.resume(folder);
            while (replica.step() < 6) {
              net.fit(Dl4jTestModels.batch(replica.step(), 8));
              if (replica.step() == 3) {
                replica.save(folder);
              }
            }
          }
          return Dl4jTestModels.weights(net);
        };
    float[] unbroken = LocalGroup.run(2, toStepSix).get(0);

    assertThat(LocalGroup.run(2, toStepSix).get(0)).isEqualTo(unbroken);
  }

  static Stream<ReplicaOptions> waysWithDropout() {
    return Stream.of(
        ReplicaOptions.of("none"), ReplicaOptions.of("local:every=2"), ReplicaOptions.ofSharded());
  }

  /** Trains on a loss of zero gradient, so that only the residuals move the weights. */
  private float[] applyResiduals(int workers, String spec, boolean sharesFolder) {
    return LocalGroup.run(
            workers,
            world -> {
              MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(0.1)));
              try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
                replica.restore(
                    sharesFolder || world.rank() == 1 ? folder : folder.resolve("elsewhere"));
                for (int step = 0; step < 40; step++) {
                  DataSet batch = Dl4jTestModels.batch(1, 8);
                  batch.setLabelsMaskArray(Nd4j.zeros(8, 1));
                  net.fit(batch);
                }
              }
              return Dl4jTestModels.weights(net);
            })
        .get(0);
  }

  @ParameterizedTest
  @CsvSource({"1, true", "5, true", "2, false"})
  void anotherNumberOfWorkersAppliesTheSameResiduals(int workers, boolean sharesFolder) {
    String spec = "topk:density=0.05,bits=32";
    float[] saved = train(3, ReplicaOptions.of(spec), () -> new Sgd(0.1), 0, 5, 5);
    float[] drained = applyResiduals(3, spec, true);

    assertThat(drained).isNotEqualTo(saved);
    assertThat(applyResiduals(workers, spec, sharesFolder)).containsExactly(drained, within(1e-6f));
  }

  @Test
  void oneDamagedFileIsRefusedByNameOnEveryRankAndChangesNothing() throws Exception {
    train(2, DGC, NESTEROV, 0, 3, 3);
    Path victim = folder.resolve(files().get(2));
    byte[] bytes = Files.readAllBytes(victim);
    bytes[bytes.length / 2]++;
    Files.write(victim, bytes);
    LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(NESTEROV.get()));
          try (Replica replica = GradwireDl4j.attach(net, world, DGC)) {
            float[] before = Dl4jTestModels.weights(net);
            assertThatThrownBy(() -> replica.restore(folder))
                .isInstanceOf(CheckpointException.class)
                .hasMessageContainingAll(victim.toString(), "damaged");
            assertThatThrownBy(() -> replica.restore(folder.resolve("typo")))
                .hasMessageContaining("typo holds no checkpoint");
            assertThat(replica.resume(folder.resolve("new"))).isFalse();
            assertThat(Dl4jTestModels.weights(net)).isEqualTo(before);
            net.fit(Dl4jTestModels.batch(1, 8));
          }
          return null;
        });
  }

  /**
   * Version 1 saved this checkpoint after one epoch of three batches under Adam. Its weights were
   * then set to 0.25.
   */
  @Test
  void aVersionOneCheckpointRestores() throws Exception {
    MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(0.01)));
    try (Communicator world = Communicator.builder().size(1).build();
        Replica replica = GradwireDl4j.attach(net, world, "topk:density=0.1")) {
      replica.restore(Path.of(Dl4jResumeTest.class.getResource("/replica-v1").toURI()));

      assertThat(List.of(replica.step(), replica.epoch(), (long) net.getEpochCount()))
          .containsExactly(3L, 1L, 1L);
      assertThat(Dl4jTestModels.weights(net)).containsOnly(0.25f);
      assertThat(net.getUpdater().getStateViewArray().norm1Number().doubleValue()).isPositive();
    }
  }
}
