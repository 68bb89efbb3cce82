package io.gradwire.training;

import static io.gradwire.training.SampleRecordingModel.allOf;
import static io.gradwire.training.SampleRecordingModel.idsOf;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.compress.CheckpointException;
import io.gradwire.training.adapter.ReplicaDriver;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class DataAssignmentTest {
  private static final int SIZE = 203;
  private static final int BATCH = 4;

  @TempDir Path folder;

  private static ReplicaDriver open(Communicator world, SampleRecordingModel model, String spec) {
    return ReplicaDriver.open(world, model, ReplicaOptions.of(spec));
  }

  /** {@code beforeStep} runs when a batch has been taken. */
  private static void train(
      ReplicaDriver replica,
      SampleRecordingModel model,
      Iterable<long[]> batches,
      Runnable beforeStep) {
    for (long[] batch : batches) {
      model.backward(batch);
      beforeStep.run();
      replica.onBatch(batch.length);
    }
  }

  private static SampleRecordingModel trainEpochs(
      Communicator world, ReplicaOptions options, int epochs, Consumer<SampleRecordingModel> hook) {
    SampleRecordingModel model = new SampleRecordingModel();
    try (ReplicaDriver replica = ReplicaDriver.open(world, model, options)) {
      DataAssignment data = replica.assignData(SIZE, BATCH, 1);
      while (replica.epoch() < epochs) {
        train(replica, model, data, () -> hook.accept(model));
      }
      assertThat(replica.missingShards()).isEmpty();
    } catch (CancellationException killed) {
      assertThat(model.seen).isNotEmpty();
    }
    return model;
  }

  @ParameterizedTest
  @CsvSource({"none, 1", "topk, 3", "local, 1", "local:every=3, 2", "diloco:every=5, 1"})
  void theGroupTrainsOnEachSampleOnceAnEpochAndTheSameWayInEveryRun(String spec, int accumulated) {
    ReplicaOptions options = ReplicaOptions.of(spec).batchesPerRound(accumulated);
    List<SampleRecordingModel> first =
        LocalGroup.run(3, world -> trainEpochs(world, options, 2, model -> {}));
    List<SampleRecordingModel> second =
        LocalGroup.run(3, world -> trainEpochs(world, options, 2, model -> {}));

    assertThat(idsOf(0, first)).isEqualTo(allOf(SIZE)).isEqualTo(idsOf(1, first));
    assertThat(first.get(0).seen).extracting(seen -> seen.ids()).doesNotHaveDuplicates();
    for (int rank = 0; rank < 3; rank++) {
      assertThat(second.get(rank).seen).isEqualTo(first.get(rank).seen);
      assertThat(second.get(rank).weights).isEqualTo(first.get(0).weights);
    }
  }

  /**
   * Two of three workers die, so the group cannot go on until a replacement has joined. A worker
   * may finish a round before its own frame has left, so that round counts as unsent too.
   */
  @ParameterizedTest
  @CsvSource({"none, 2", "topk, 2", "local, 3", "local:every=3, 9", "diloco:every=4, 12"})
  void aLostWorkersUnsentSamplesGoToTheOthersAndAJoinerTakesUpTheEpoch(String spec, int unsent)
      throws Exception {
    ReplicaOptions options = ReplicaOptions.of(spec);
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      List<Future<SampleRecordingModel>> started = new ArrayList<>();
      for (int rank = 0; rank < 3; rank++) {
        started.add(
            group.start(
                rank,
                world ->
                    trainEpochs(
                        world,
                        options,
                        3,
                        model -> {
                          if (world.rank() < 2 && model.seen.size() == 2 + 7 * world.rank()) {
                            group.kill(world);
                            throw new CancellationException();
                          }
                        })));
      }
      List<SampleRecordingModel> all = new ArrayList<>();
      List<Long> mayRepeat = new ArrayList<>();
      for (Future<SampleRecordingModel> future : started.subList(0, 2)) {
        List<SampleRecordingModel.Seen> seen = future.get().seen;
        seen.stream()
            .skip(Math.max(0, seen.size() - unsent))
            .forEach(batch -> mayRepeat.addAll(batch.ids()));
        all.add(future.get());
      }
      SampleRecordingModel joiner =
          group.start(0, world -> trainEpochs(world, options, 3, model -> {})).get();
      all.addAll(List.of(joiner, started.get(2).get()));

      List<Long> repeated = new ArrayList<>(idsOf(0, all));
      assertThat(repeated).containsAll(allOf(SIZE));
      allOf(SIZE).forEach(repeated::remove);
      assertThat(repeated).isNotEmpty().isSubsetOf(mayRepeat);
      assertThat(idsOf(1, all)).isEqualTo(allOf(SIZE)).isEqualTo(idsOf(2, all));
      assertThat(joiner.seen.get(0).epoch()).isZero();
      assertThat(joiner.weights).isEqualTo(started.get(2).get().weights);
    }
  }

  /** Resumes, and trains until a step, with a save at step 7. */
  private List<SampleRecordingModel> resumeUntil(int workers, String spec, String run, int last) {
    return LocalGroup.run(
        workers,
        world -> {
          SampleRecordingModel model = new SampleRecordingModel();
          // Only rank 0's machine keeps its folder when the number of workers changes.
          Path own = folder.resolve(run + world.rank());
          try (ReplicaDriver replica = open(world, model, spec)) {
            replica.resume(own);
            DataAssignment data = replica.assignData(SIZE, BATCH, 1);
            if (replica.step() < 7) {
              train(replica, model, data.untilStep(7), () -> {});
              replica.save(own);
            }
            train(replica, model, data.untilStep(last), () -> {});
            assertThat(replica.step()).isEqualTo(last);
          }
          return model;
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"topk", "local", "local:every=3", "diloco:every=4"})
  void aJobThatResumesInMidEpochGoesOnAsIfItHadNotStopped(String spec) {
    List<SampleRecordingModel> whole = resumeUntil(2, spec, "whole", 40);
    resumeUntil(2, spec, "parts", 7);
    List<SampleRecordingModel> resumed = resumeUntil(2, spec, "parts", 40);

    assertThat(resumed.get(1).seen).isEqualTo(whole.get(1).seen.subList(7, 40));
    assertThat(resumed.get(1).weights).isEqualTo(whole.get(1).weights);
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "local:every=3"})
  void moreWorkersFinishTheEpochOfACheckpointThatOnlyOneOfThemHas(String spec) {
    List<SampleRecordingModel> all = new ArrayList<>(resumeUntil(1, spec, "run", 7));
    all.addAll(resumeUntil(3, spec, "run", 30));

    assertThat(idsOf(0, all)).isEqualTo(allOf(SIZE));
  }

  /** The first worker is below the minimum until the joiner has come. */
  @Test
  void aWorkerJoinsAGroupThatHasLeftACheckpointsAssignmentForShardsOfItsOwn() throws Exception {
    resumeUntil(1, "none", "run", 7);

    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      List<float[]> weights =
          group.run(
              world ->
                  world.rank() == 0
                      ? trainOwnShard(world, () -> {})
                      : leaveAndReplaceRankOne(group, world));

      assertThat(weights.get(1)).isEqualTo(weights.get(0));
    }
  }

  private float[] leaveAndReplaceRankOne(ElasticGroup group, Communicator world) throws Exception {
    Runnable die =
        () -> {
          group.kill(world);
          throw new CancellationException();
        };
    assertThatThrownBy(() -> trainOwnShard(world, die)).isInstanceOf(CancellationException.class);
    return world.rank() == 1
        ? group.start(1, late -> trainOwnShard(late, () -> {})).get()
        : new float[0];
  }

  private float[] trainOwnShard(Communicator world, Runnable afterStep) {
    SampleRecordingModel model = new SampleRecordingModel();
    try (ReplicaDriver replica = open(world, model, "none")) {
      replica.resume(folder.resolve("run0"));
      while (replica.step() < 100) {
        model.backward(new long[] {world.rank()});
        replica.onBatch(1);
        afterStep.run();
      }
    }
    return model.weights;
  }

  @Test
  void aCheckpointFromMidEpochRefusesAnotherDataSet() {
    resumeUntil(1, "none", "run", 7);

    LocalGroup.run(
        1,
        world -> {
          try (ReplicaDriver replica = open(world, new SampleRecordingModel(), "none")) {
            replica.assignData(SIZE + 1, BATCH, 1);
            assertThatThrownBy(() -> replica.resume(folder.resolve("run0")))
                .isInstanceOf(CheckpointException.class)
                .hasMessageContainingAll("203 samples", "204 samples", "keep the data set's size");
            return assertThat(replica.step()).isZero();
          }
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "local", "diloco:every=4"})
  void theOthersFollowOneWorkerIntoASyncWithinTwoRounds(String spec) {
    List<SampleRecordingModel> models =
        LocalGroup.run(
            2,
            world -> {
              SampleRecordingModel model = new SampleRecordingModel();
              try (ReplicaDriver replica = open(world, model, spec)) {
                for (long[] batch : replica.assignData(SIZE, BATCH, 1)) {
                  model.backward(batch);
                  replica.onBatch(batch.length);
                  if (world.rank() == 0 && model.seen.size() == 3) {
                    replica.sync();
                    assertThat(replica.step()).isBetween(3L, 12L);
                  }
                }
                replica.endEpoch();
                assertThat(replica.epoch()).isOne();
              }
              return model;
            });

    assertThat(idsOf(0, models)).isEqualTo(allOf(SIZE));
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "local"})
  void aWorkerThatEndsAnEpochEarlyEndsItForAll(String spec) {
    List<SampleRecordingModel> models =
        LocalGroup.run(
            2,
            world -> {
              SampleRecordingModel model = new SampleRecordingModel();
              try (ReplicaDriver replica = open(world, model, spec)) {
                DataAssignment data = replica.assignData(SIZE, BATCH, 1);
                while (replica.epoch() < 2) {
                  for (long[] batch : data) {
                    model.backward(batch);
                    replica.onBatch(batch.length);
                    if (world.rank() == 0 && model.seen.size() == 3) {
                      break;
                    }
                  }
                  replica.endEpoch();
                }
              }
              return model;
            });

    assertThat(idsOf(0, models)).hasSizeLessThan(50);
    assertThat(idsOf(1, models)).isEqualTo(allOf(SIZE));
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "local:overlap=false"})
  void workersWithDifferentSeedsFailInTheFirstStep(String spec) {
    LocalGroup.run(
        2,
        world -> {
          SampleRecordingModel model = new SampleRecordingModel();
          ReplicaDriver replica = open(world, model, spec);
          DataAssignment data = replica.assignData(SIZE, BATCH, world.rank());
          return assertThatThrownBy(() -> train(replica, model, data, () -> {}))
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll("seed 0", "seed 1");
        });
  }

  @Test
  void impossibleSizesAndPrefetchingAreRefused() {
    LocalGroup.run(
        1,
        world -> {
          try (ReplicaDriver replica = open(world, new SampleRecordingModel(), "none")) {
            assertThatThrownBy(() -> replica.assignData(0, 1, 1)).hasMessageContaining("0 samples");
            assertThatThrownBy(() -> replica.assignData(9, 0, 1))
                .hasMessageContaining("batch size is 0");
            Iterator<long[]> batches = replica.assignData(9, 2, 1).iterator();
            batches.next();
            return assertThatThrownBy(batches::next).hasMessageContaining("turn off prefetching");
          }
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "local"})
  void workersWithShardsOfTheirOwnAreToldWhichHasNoWorker(String spec) throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      group.run(
          world -> {
            try (ReplicaDriver replica = open(world, new SampleRecordingModel(), spec)) {
              for (int step = 0; step < 6; step++) {
                replica.onBatch(1);
                if (step == 1) {
                  assertThat(replica.missingShards()).isEmpty();
                  replica.sync();
                  if (world.rank() == 1) {
                    group.kill(world);
                    return null;
                  }
                }
              }
              return assertThat(replica.missingShards()).containsExactly(1);
            }
          });
    }
  }

  @Test
  void aPipelinesReplicasKeepTheirSamplesAndResumeInMidEpoch() {
    List<SampleRecordingModel> first = trainPipeline(5);
    List<SampleRecordingModel> second = trainPipeline(16);

    List<List<Long>> byReplica = new ArrayList<>();
    for (int rank = 0; rank < 4; rank += 2) {
      List<SampleRecordingModel> runs = List.of(first.get(rank), second.get(rank));
      assertThat(idsOf(0, runs)).isEqualTo(idsOf(1, runs));
      assertThat(second.get(rank).seen).isEqualTo(second.get(rank + 1).seen);
      assertThat(second.get(rank).seen.get(3).ids())
          .isNotEqualTo(first.get(rank).seen.get(0).ids());
      byReplica.add(idsOf(0, runs));
    }
    assertThat(byReplica.stream().flatMap(List::stream).sorted()).isEqualTo(allOf(61));
  }

  private List<SampleRecordingModel> trainPipeline(int last) {
    return LocalGroup.run(
        4,
        world -> {
          SampleRecordingModel record = new SampleRecordingModel();
          try (Pipeline<float[][]> pipeline =
              new LinearStage().open(world, PipelineOptions.ofStages(2))) {
            DataAssignment data = pipeline.assignData(61, BATCH, 1);
            pipeline.resume(folder);
            for (long[] batch : data.untilStep(last)) {
              float[][] rows =
                  LongStream.of(batch)
                      .mapToObj(id -> LocalGroup.gaussian(id, LinearStage.WIDTH))
                      .toArray(float[][]::new);
              record.setCounts(0, pipeline.epoch());
              record.backward(batch);
              pipeline.train(batch, rows, rows);
            }
            pipeline.save(folder);
          }
          return record;
        });
  }
}
