package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.GroupLostException;
import io.gradwire.LocalGroup;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.telemetry.TrainingMeter;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests pipelines that lose and regain workers. */
class ElasticPipelineTest {
  private static final PipelineOptions TWO =
      PipelineOptions.ofStages(2).microBatches(2).activations("aqsgd:forward=2,backward=4");
  private static final int BATCHES = 6;

  /** Ends a worker's program where the test has killed it. */
  private static final class KilledWorker extends RuntimeException {
    KilledWorker(ElasticGroup group, Communicator world) {
      group.kill(world);
    }
  }

  private static float[][] rows(long[] samples) {
    return Arrays.stream(samples)
        .mapToObj(id -> LocalGroup.gaussian(id, LinearStage.WIDTH))
        .toArray(float[][]::new);
  }

  /** A replica keeps its samples, and shuffles its batches by the epoch. */
  private static List<long[]> batches(int replica, long epoch) {
    List<long[]> all = new ArrayList<>();
    for (long first = 100L * replica; all.size() < BATCHES; first += 4) {
      all.add(LongStream.range(first, first + 4).toArray());
    }
    Collections.shuffle(all, new Random(epoch));
    return all;
  }

  private static void train(Pipeline<float[][]> pipeline, long[] samples) {
    pipeline.train(samples, rows(samples), rows(samples));
  }

  private static void trainUntil(Pipeline<float[][]> pipeline, long lastStep) {
    while (pipeline.step() < lastStep) {
      long step = pipeline.step();
      train(pipeline, batches(pipeline.replica(), step / BATCHES).get((int) (step % BATCHES)));
    }
  }

  private static void assertStagesAreEqual(List<float[]> weights, int stages) {
    for (int rank = stages; rank < weights.size(); rank++) {
      assertThat(weights.get(rank)).as("rank %d", rank).isEqualTo(weights.get(rank % stages));
    }
  }

  /** The program of the docs. It ends two epochs after every replacement has run a batch. */
  private static final class ReplacingJob {
    final ElasticGroup group;
    final PipelineOptions options;
    final Set<Integer> victims;
    final Path folder;
    final AtomicLong epochs = new AtomicLong(Long.MAX_VALUE);
    final AtomicInteger missing;

    /** The activation bytes of each rank's last epoch. */
    final Map<Integer, Long> lastBytes = new ConcurrentHashMap<>();

    ReplacingJob(ElasticGroup group, PipelineOptions options, Set<Integer> victims, Path folder) {
      this.group = group;
      this.options = options;
      this.victims = victims;
      this.folder = folder;
      missing = new AtomicInteger(victims.size());
    }

    List<float[]> run() {
      return group.run(
          world -> {
            try {
              return work(world, false);
            } catch (KilledWorker killed) {
              return group.start(world.rank(), late -> work(late, true)).get();
            }
          });
    }

    float[] work(Communicator world, boolean isReplacement) {
      LinearStage stage = new LinearStage();
      try (Pipeline<float[][]> pipeline = stage.open(world, options)) {
        stage.beforeForward =
            () -> {
              if (isReplacement && stage.order.isEmpty() && missing.decrementAndGet() == 0) {
                epochs.set(pipeline.step() / BATCHES + 3);
              }
              // In the second micro-batch, when only one end may have changed a buffer.
              boolean due = pipeline.step() == 8 && stage.order.length() % 4 > 0;
              if (due && !isReplacement && victims.contains(world.rank())) {
                throw new KilledWorker(group, world);
              }
            };
        assertThat(pipeline.resume(folder)).isEqualTo(isReplacement);
        while (pipeline.epoch() < epochs.get()) {
          long before = pipeline.activationBytesSent();
          batches(pipeline.replica(), pipeline.epoch()).forEach(batch -> train(pipeline, batch));
          pipeline.endEpoch();
          pipeline.save(folder);
          lastBytes.put(world.rank(), pipeline.activationBytesSent() - before);
        }
        assertThat(pipeline.isReplicaRunning()).isTrue();
      }
      return stage.weights;
    }
  }

  @ParameterizedTest
  @CsvSource({"none, 3", "topk:density=0.25, 0", "local:density=0.25, 2"})
  void aReplacementGetsItsStageAndItsReplicaTrainsAgain(
      String gradients, int victim, @TempDir Path folder) throws Exception {
    PipelineOptions options = TWO.gradients(gradients);
    List<float[]> weights;
    try (ElasticGroup group = new ElasticGroup(6, 4)) {
      ReplacingJob job = new ReplacingJob(group, options, Set.of(victim), folder);
      weights = job.run();
      // Both ends of the new channel have their buffers again, so it sends no exact activations.
      int upstream = victim - victim % 2;
      assertThat(job.lastBytes.get(upstream)).isEqualTo(job.lastBytes.get(4));
    }
    assertStagesAreEqual(weights, 2);
    assertThat(weights.get(0)[0] * weights.get(1)[0]).isCloseTo(1, within(0.1f));

    List<float[]> resumed =
        LocalGroup.run(
            2,
            world -> {
              LinearStage stage = new LinearStage();
              try (Pipeline<float[][]> pipeline = stage.open(world, options)) {
                pipeline.restore(folder);
              }
              return stage.weights;
            });
    assertThat(resumed).containsExactly(weights.get(0), weights.get(1));
  }

  @ParameterizedTest
  @CsvSource({"none, 1", "local:density=0.25, 2"})
  void aReplacementTakesUpTheBatchesThatWereAssignedToItsReplica(String gradients, int victim)
      throws Exception {
    AtomicLong epochs = new AtomicLong(Long.MAX_VALUE);
    Set<List<Integer>> missing = ConcurrentHashMap.newKeySet();
    try (ElasticGroup group = new ElasticGroup(4, 2)) {
      ElasticGroup.ReplacedWork<float[]> work =
          (world, isReplacement) -> {
            LinearStage stage = new LinearStage();
            try (Pipeline<float[][]> pipeline = stage.open(world, TWO.gradients(gradients))) {
              stage.beforeForward =
                  () -> {
                    if (isReplacement && stage.order.isEmpty()) {
                      epochs.set(pipeline.epoch() + 2);
                    }
                    if (!isReplacement && world.rank() == victim && pipeline.step() == 8) {
                      throw new KilledWorker(group, world);
                    }
                  };
              DataAssignment data = pipeline.assignData(41, 4, 1);
              while (pipeline.epoch() < epochs.get()) {
                for (long[] batch : data) {
                  train(pipeline, batch);
                  missing.add(pipeline.missingShards());
                }
              }
              assertThat(pipeline.isReplicaRunning()).isTrue();
            }
            return stage.weights;
          };
      assertStagesAreEqual(
          group.run(
              world -> {
                try {
                  return work.run(world, false);
                } catch (KilledWorker killed) {
                  return group.start(world.rank(), late -> work.run(late, true)).get();
                }
              }),
          2);
    }
    assertThat(missing).containsExactlyInAnyOrder(List.of(), List.of(victim / 2));
  }

  /** Below their minimum, the others wait in the call after the epoch until the worker comes. */
  @ParameterizedTest
  @CsvSource({"true, 2", "false, 1"})
  void aReplacementWithAssignedBatchesMayEnterJustAfterAnEpoch(
      boolean saves, int epochs, @TempDir Path folder) throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 3, Map.of("GRADWIRE_JOIN_TIMEOUT", "30s"))) {
      CountDownLatch killed = new CountDownLatch(2);
      ElasticGroup.ReplacedWork<Long> work =
          (world, isReplacement) -> {
            try (Pipeline<float[][]> pipeline = new LinearStage().open(world, TWO)) {
              DataAssignment data = pipeline.assignData(16, 4, 1);
              while (pipeline.epoch() < epochs) {
                data.forEach(batch -> train(pipeline, batch));
                if (!isReplacement && pipeline.replica() == 1) {
                  throw new KilledWorker(group, world);
                }
                if (saves) {
                  pipeline.save(folder);
                }
              }
              return pipeline.step();
            }
          };
      List<Long> steps =
          group.run(
              world -> {
                try {
                  return work.run(world, false);
                } catch (KilledWorker e) {
                  killed.countDown();
                  killed.await();
                  return world.rank() == 2
                      ? group.start(2, late -> work.run(late, true)).get()
                      : -1L;
                }
              });
      assertThat(steps.subList(0, 3)).containsOnly(2L * epochs);
    }
  }

  @ParameterizedTest(name = "{0}")
  @CsvSource({
    "no replica is whole, 2, 0, 3",
    "a whole replica is lost, 2, 2, 3",
    "the job is below its minimum, 3, 2, 3"
  })
  void twoLostWorkersAreReplaced(String how, int minimum, int one, int other, @TempDir Path folder)
      throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, minimum)) {
      CountDownLatch killed = new CountDownLatch(2);
      AtomicLong lastStep = new AtomicLong(Long.MAX_VALUE);
      AtomicInteger missing = new AtomicInteger(2);
      ElasticGroup.ReplacedWork<float[]> work =
          (world, isReplacement) -> {
            LinearStage stage = new LinearStage();
            try (Pipeline<float[][]> pipeline = stage.open(world, TWO)) {
              pipeline.resume(folder);
              stage.beforeForward =
                  () -> {
                    if (isReplacement && stage.order.isEmpty() && missing.decrementAndGet() == 0) {
                      lastStep.set(pipeline.step() + 3);
                    }
                  };
              while (pipeline.step() < lastStep.get()) {
                trainUntil(pipeline, pipeline.step() + 1);
                if (!isReplacement && Set.of(one, other).contains(world.rank())) {
                  throw new KilledWorker(group, world);
                }
              }
              assertThat(pipeline.isReplicaRunning()).isTrue();
            }
            return stage.weights;
          };
      assertStagesAreEqual(
          group.run(
              world -> {
                try {
                  return work.run(world, false);
                } catch (KilledWorker e) {
                  killed.countDown();
                  killed.await();
                  return group.start(world.rank(), late -> work.run(late, true)).get();
                }
              }),
          2);
    }
  }

  /** No other replica is whole, so the job would otherwise count its epochs without training. */
  @Test
  void aReplacementWithOtherSamplesFailsAndMakesWayForAnother() throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 2)) {
      List<Long> epochs =
          group.run(
              world -> {
                if (world.rank() == 1 || world.rank() == 2) {
                  return trainThreeEpochs(world, world.rank() / 2);
                }
                try (Pipeline<float[][]> pipeline = new LinearStage().open(world, TWO)) {
                  trainUntil(pipeline, 1);
                  group.kill(world);
                }
                if (world.rank() == 0) {
                  return 0L;
                }
                assertThatThrownBy(group.start(3, late -> trainThreeEpochs(late, 7))::get)
                    .hasMessageContainingAll("in two epochs", "by step() or epoch()");
                return group.start(3, late -> trainThreeEpochs(late, 1)).get();
              });
      assertThat(epochs).containsExactly(0L, 3L, 3L, 3L);
    }
  }

  private static long trainThreeEpochs(Communicator world, int shard) {
    try (Pipeline<float[][]> pipeline = new LinearStage().open(world, TWO)) {
      while (pipeline.epoch() < 3) {
        batches(shard, pipeline.epoch()).forEach(batch -> train(pipeline, batch));
        pipeline.endEpoch();
      }
      return pipeline.epoch();
    }
  }

  @Test
  void aStageThatHasFinishedABatchUsesItsGradientThoughAnotherStageIsLost() throws Exception {
    List<float[]> weights;
    try (ElasticGroup group = new ElasticGroup(4, 3)) {
      weights =
          group.run(
              world -> {
                LinearStage stage = new LinearStage();
                try (Pipeline<float[][]> pipeline = stage.open(world, TWO)) {
                  if (world.rank() == 2) {
                    stage.beforeUpdate =
                        gradient -> {
                          throw new ArithmeticException("a bug");
                        };
                    assertThatThrownBy(() -> trainUntil(pipeline, 1)).hasMessage("a bug");
                    return stage.weights;
                  }
                  trainUntil(pipeline, 1);
                  assertThat(pipeline.lastRound().orElseThrow().contributors())
                      .hasSize(1 + pipeline.stage());
                  trainUntil(pipeline, 30);
                  TrainingMeter meter = WorkerContext.of(world).telemetry().observers().training();
                  assertThat(meter.progress().step()).isEqualTo(30);
                  assertThat(pipeline.lastRound().orElseThrow().contributors()).containsExactly(0);
                  assertThat(pipeline.isReplicaRunning()).isEqualTo(pipeline.replica() == 0);
                  float[][] rows = rows(new long[] {0});
                  assertThat(pipeline.evaluate(1, rows, rows).isPresent())
                      .isEqualTo(world.rank() == 1);
                }
                return stage.weights;
              });
    }
    assertThat(weights.get(3)).isEqualTo(weights.get(1));
    assertThat(weights.get(0)[0] * weights.get(1)[0]).isCloseTo(1, within(0.1f));
  }

  @Test
  void withNoSeparateCoordinatorThePipelineOutlivesRankZero() {
    List<Long> steps =
        LocalGroup.run(
            4,
            Map.of("GRADWIRE_MIN_MEMBERS", "3"),
            world -> {
              try (Pipeline<float[][]> pipeline = new LinearStage().open(world, TWO)) {
                trainUntil(pipeline, 2);
                if (world.rank() == 0) {
                  assertThatThrownBy(() -> pipeline.train(new long[1], null, null))
                      .hasMessageContaining("inputs, which are null");
                } else {
                  trainUntil(pipeline, 5);
                }
                return pipeline.step();
              }
            });
    assertThat(steps).containsExactly(2L, 5L, 5L, 5L);
  }

  @Test
  void withoutALossItGivesTheBitsOfAJobThatIsNotElastic() throws Exception {
    LocalGroup.Work<float[]> unevenEpochs =
        world -> {
          LinearStage stage = new LinearStage();
          try (Pipeline<float[][]> pipeline = stage.open(world, TWO.gradients("int4"))) {
            while (pipeline.epoch() < 2) {
              batches(pipeline.replica(), pipeline.epoch()).stream()
                  .skip(2L * pipeline.replica())
                  .forEach(batch -> train(pipeline, batch));
              pipeline.endEpoch();
            }
          }
          return stage.weights;
        };
    try (ElasticGroup group = new ElasticGroup(4, 2)) {
      assertThat(group.run(unevenEpochs))
          .containsExactlyElementsOf(LocalGroup.run(4, unevenEpochs));
    }
  }

  private static List<Throwable> failures(ElasticGroup group, Set<Integer> victims) {
    return group.run(
        world ->
            catchThrowable(
                () -> {
                  try (Pipeline<float[][]> pipeline = new LinearStage().open(world, TWO)) {
                    trainUntil(pipeline, victims.contains(world.rank()) ? 2 : Long.MAX_VALUE);
                    throw new KilledWorker(group, world);
                  }
                }));
  }

  @Test
  void theLossOfAStagesLastWorkerEndsTheJob() throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 2)) {
      assertThat(failures(group, Set.of(1, 3)).get(0))
          .isInstanceOf(GroupLostException.class)
          .hasMessageContainingAll("weights of stage 1", "resume from a checkpoint");
    }
  }

  @Test
  void aMiddleStageThatIsCutOffIsEvictedAndFailsWhenItIsBack() throws Exception {
    CountDownLatch evicted = new CountDownLatch(1);
    CountDownLatch failed = new CountDownLatch(1);
    try (ElasticGroup group = new ElasticGroup(6, 5, Map.of("GRADWIRE_PEER_TIMEOUT", "2s"))) {
      group.run(
          world -> {
            LinearStage stage = new LinearStage();
            try (Pipeline<float[][]> pipeline = stage.open(world, PipelineOptions.ofStages(3))) {
              trainUntil(pipeline, 2);
              if (world.rank() == 4) {
                group.setDisconnected(world, true);
                evicted.await();
                group.setDisconnected(world, false);
                Throwable thrown = catchThrowable(() -> trainUntil(pipeline, 5));
                failed.countDown();
                return assertThat(thrown).hasMessageContaining("was evicted");
              }
              trainUntil(pipeline, 4);
              evicted.countDown();
              failed.await();
              trainUntil(pipeline, 6);
              return assertThat(pipeline.isReplicaRunning()).isEqualTo(pipeline.replica() == 0);
            }
          });
    }
  }

  @Test
  void aWorkerThatClosesEarlyLeavesAndIsToldThatItLacksTheModel() throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 3)) {
      group.run(
          world -> {
            Pipeline<float[][]> pipeline = new LinearStage().open(world, TWO);
            trainUntil(pipeline, world.rank() == 0 ? 2 : 5);
            if (world.rank() == 0) {
              return assertThatThrownBy(pipeline::close).hasMessageContaining("has left the job");
            }
            pipeline.close();
            return assertThat(world.view().members()).containsExactly(1, 2, 3);
          });
    }
  }

  @Test
  void stagesWithOtherSamplesStillFailAtOnce() throws Exception {
    try (ElasticGroup group = new ElasticGroup(4, 2)) {
      group.run(
          world -> {
            try (Pipeline<float[][]> pipeline = new LinearStage().open(world, TWO)) {
              return assertThatThrownBy(() -> train(pipeline, new long[] {world.rank() / 3}))
                  .hasMessageContainingAll("stage 1 of replica 1", "the same samples");
            }
          });
    }
  }
}
