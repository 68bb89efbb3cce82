package io.gradwire.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.LambdaBlock;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.LocalGroup;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import java.io.Serializable;
import java.nio.FloatBuffer;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.OptionalDouble;
import java.util.concurrent.Future;
import java.util.function.IntFunction;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;
import org.junit.jupiter.api.io.TempDir;

/** Tests pipelines of DJL blocks on the real engine, with each stage in its own JVM. */
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
@Tag("slow")
class DjlPipelineTest {
  private static final int WIDTH = 128;
  private static final int LAYERS = 3;
  private static final Shape ROW = new Shape(1, WIDTH);
  private static final String AQSGD = "aqsgd:forward=2,backward=4";

  /** Owns the test data, which lasts as long as its JVM. */
  private static final NDManager MANAGER = NDManager.newBaseManager();

  private static WorkerJvms jvms;

  private interface RankProgram extends Serializable {
    void run(Communicator world) throws Exception;
  }

  @BeforeAll
  static void start() throws Exception {
    jvms = new WorkerJvms(4);
  }

  @AfterAll
  static void stop() {
    jvms.close();
  }

  private static void runOnRanks(int size, RankProgram program) throws Exception {
    jvms.run(
        size,
        world -> {
          program.run(world);
          return 0;
        });
  }

  @Test
  void oneTwoAndThreeStagesMatchTheUnsplitModel() throws Exception {
    for (int stages = 1; stages <= 3; stages++) {
      runOnRanks(stages, world -> assertMatchesUnsplitModel(world, world.size()));
    }
  }

  @Test
  void stagesTimesReplicasMatchItWithUnevenShards() throws Exception {
    runOnRanks(4, world -> assertMatchesUnsplitModel(world, 2));
  }

  @Test
  void aqsgdLearnsFromFewerBytes() throws Exception {
    runOnRanks(2, DjlPipelineTest::aqsgdLearns);
  }

  @Test
  void aResumeIsExactUnderAdamWithStatisticsBuffersAndResiduals(@TempDir Path folder)
      throws Exception {
    String saves = folder.toString();
    runOnRanks(4, world -> resumesExactly(world, Path.of(saves)));
  }

  @Test
  void severalArraysAtABoundaryAreRefused() throws Exception {
    runOnRanks(2, DjlPipelineTest::refusesTwoArrays);
  }

  @Test
  void aFrozenFirstStageStaysWhileTheNextLearns() throws Exception {
    runOnRanks(
        2,
        world -> {
          List<Block> own = List.of(layer(world.rank()));
          own.get(0).freezeParameters(world.rank() == 0);
          try (Model stage = model(own);
              Pipeline<NDList> pipeline =
                  GradwireDjl.pipeline(stage, adam(), world, PipelineOptions.ofStages(2), ROW)) {
            float[] before = weights(own);
            train(pipeline, range(0, 4));
            assertThat(Arrays.equals(weights(own), before)).isEqualTo(world.rank() == 0);
          }
        });
  }

  /** The end of an epoch compares the weights and statistics of each stage's workers. */
  @Test
  void aStageWhoseNeighbourFailsInMidBatchFollowsTheOtherReplica() throws Exception {
    try (WorkerJvms.Group group = jvms.new Group(4, 3)) {
      List<Future<Long>> ranks =
          IntStream.range(0, 4)
              .mapToObj(rank -> group.start(rank, DjlPipelineTest::losesAStageInMidBatch))
              .toList();
      assertThat(WorkerJvms.results(ranks)).containsExactly(4L, 4L, 4L, 1L);
    }
  }

  private static long losesAStageInMidBatch(Communicator world) {
    int[] passes = {0};
    Block failing =
        new LambdaBlock(
            input -> {
              // The first pass finds the shapes, and each batch has four more.
              if (world.rank() == 3 && ++passes[0] == 8) {
                throw new ArithmeticException("a bug");
              }
              return input;
            });
    PipelineOptions options = PipelineOptions.ofStages(2).microBatches(4);
    try (Model stage =
            model(List.of(layer(world.rank() % 2), BatchNorm.builder().build(), failing));
        Pipeline<NDList> pipeline = GradwireDjl.pipeline(stage, adam(), world, options, ROW)) {
      try {
        while (pipeline.step() < 4) {
          train(pipeline, range(100L * pipeline.replica(), 16));
        }
        pipeline.endEpoch();
      } catch (ArithmeticException e) {
        assertThat(world.rank()).isEqualTo(3);
      }
      return pipeline.step();
    }
  }

  /** This test runs last, because it kills a JVM. */
  @Test
  @Order(Integer.MAX_VALUE)
  void aProcessThatDiesIsAnErrorOnAllTheOthers() throws Exception {
    try (WorkerJvms.Group group = jvms.new Group(4, 4)) {
      List<Future<Integer>> ranks =
          IntStream.range(0, 4)
              .mapToObj(rank -> group.start(rank, DjlPipelineTest::losesAProcess))
              .toList();
      assertThat(WorkerJvms.results(ranks.subList(0, 3))).containsExactly(0, 1, 2);
    }
  }

  /** Builds a layer that has the same weights in every JVM. */
  private static Block layer(int number) {
    Block linear = Linear.builder().setUnits(WIDTH).build();
    for (Parameter parameter : linear.getParameters().values()) {
      parameter.setInitializer(
          (owner, shape, type) ->
              owner.create(LocalGroup.gaussian(number, (int) shape.size()), shape).muli(0.08f));
    }
    return new SequentialBlock().add(linear).add(Activation::tanh);
  }

  private static Model model(List<Block> blocks) {
    Model model = Model.newInstance("stage");
    model.setBlock(new SequentialBlock().addAll(blocks));
    return model;
  }

  /** Returns a stage's layers: one for each stage, and all the remaining ones for the last. */
  private static <T> List<T> layersOfStage(List<T> layers, int stage, int stages) {
    return layers.subList(stage, stage == stages - 1 ? LAYERS : stage + 1);
  }

  private static List<Block> layers() {
    return IntStream.range(0, LAYERS).mapToObj(DjlPipelineTest::layer).toList();
  }

  private static TrainingConfig config(Optimizer optimizer) {
    return new DefaultTrainingConfig(Loss.l2Loss()).optOptimizer(optimizer);
  }

  /** Unlike Adam, SGD with momentum exposes a wrongly scaled gradient. */
  private static TrainingConfig momentum() {
    return config(
        Optimizer.sgd().setLearningRateTracker(Tracker.fixed(2)).optMomentum(0.9f).build());
  }

  private static TrainingConfig adam() {
    Tracker rate =
        Tracker.cosine().setBaseValue(0.004f).optFinalValue(0.001f).setMaxUpdates(40).build();
    return config(Optimizer.adam().optLearningRateTracker(rate).build());
  }

  private static NDList inputs(long[] samples) {
    FloatBuffer values = FloatBuffer.allocate(samples.length * WIDTH);
    Arrays.stream(samples).forEach(id -> values.put(LocalGroup.gaussian(100 + id, WIDTH)));
    return new NDList(MANAGER.create(values.array(), new Shape(samples.length, WIDTH)));
  }

  private static NDList labels(long[] samples) {
    return new NDList(inputs(samples).head().sin().mul(0.5f));
  }

  private static OptionalDouble train(Pipeline<NDList> pipeline, long[] samples) {
    return pipeline.train(samples, inputs(samples), labels(samples));
  }

  private static long[] range(long from, int count) {
    return LongStream.range(from, from + count).toArray();
  }

  private static float[] weights(List<Block> blocks) {
    List<NDArray> arrays =
        blocks.stream()
            .flatMap(block -> block.getParameters().values().stream())
            .map(Parameter::getArray)
            .toList();
    FloatBuffer all = FloatBuffer.allocate((int) arrays.stream().mapToLong(NDArray::size).sum());
    arrays.forEach(array -> all.put(array.toFloatArray()));
    return all.array();
  }

  /** A second replica has batches of other sizes, and one batch fewer. */
  private static void assertMatchesUnsplitModel(Communicator group, int stages) {
    int[][] sizes = {{19, 3, 1}, {5, 9, 0}};
    int replicas = group.size() / stages;
    List<Block> whole = layers();
    List<Block> own = layersOfStage(layers(), group.rank() % stages, stages);
    try (Model unsplit = model(whole);
        Trainer trainer = unsplit.newTrainer(momentum());
        Model stage = model(own);
        Pipeline<NDList> pipeline =
            GradwireDjl.pipeline(stage, momentum(), group, PipelineOptions.ofStages(stages), ROW)) {
      trainer.initialize(ROW);
      float[] before = weights(own);
      for (int step = 0; step < 3; step++) {
        long[] all = range(100L * step, sizes[0][step] + (replicas - 1) * sizes[1][step]);
        try (GradientCollector collector = trainer.newGradientCollector()) {
          collector.backward(trainer.getLoss().evaluate(labels(all), trainer.forward(inputs(all))));
        }
        trainer.step();
        int count = sizes[pipeline.replica()][step];
        if (count > 0) {
          train(pipeline, range(all[0] + pipeline.replica() * sizes[0][step], count));
        }
      }
      pipeline.endEpoch();
      assertThat(weights(own))
          .isNotEqualTo(before)
          .containsExactly(weights(layersOfStage(whole, pipeline.stage(), stages)), within(1e-5f));
      long[] test = range(1000, 11);
      float expected =
          trainer.getLoss().evaluate(labels(test), trainer.evaluate(inputs(test))).getFloat();
      OptionalDouble loss = pipeline.evaluate(test.length, inputs(test), labels(test));
      assertThat(loss.isPresent()).isEqualTo(pipeline.stage() == stages - 1);
      loss.ifPresent(value -> assertThat(value).isCloseTo(expected, within(1e-5)));
    }
  }

  private static void aqsgdLearns(Communicator group) {
    double[] exact = lossAndBytes(group, "none");
    double[] aqsgd = lossAndBytes(group, AQSGD);
    assertThat(aqsgd[1]).isLessThan(exact[1] / 6);
    if (group.rank() == 1) {
      assertThat(aqsgd[0]).isLessThan(0.1).isLessThan(1.5 * exact[0]);
    }
  }

  /**
   * Returns the ratio of the last loss to the first, and the bytes sent from the second epoch on.
   */
  private static double[] lossAndBytes(Communicator group, String spec) {
    PipelineOptions options = PipelineOptions.ofStages(2).microBatches(2).activations(spec);
    try (Model stage = model(layersOfStage(layers(), group.rank(), 2));
        Pipeline<NDList> pipeline = GradwireDjl.pipeline(stage, adam(), group, options, ROW)) {
      double first = train(pipeline, range(0, 16)).orElse(1);
      long before = pipeline.activationBytesSent();
      double last = first;
      while (pipeline.step() < 20) {
        last = train(pipeline, range(0, 16)).orElse(1);
      }
      return new double[] {last / first, pipeline.activationBytesSent() - before};
    }
  }

  /** The replicas' weights and statistics are compared at each epoch's end. */
  private static void resumesExactly(Communicator group, Path saves) {
    PipelineOptions options =
        PipelineOptions.ofStages(2).microBatches(3).activations(AQSGD).gradients("int4");
    IntFunction<float[]> run =
        resumes -> {
          List<Block> own = List.of(layer(group.rank() % 2), BatchNorm.builder().build());
          try (Model stage = model(own);
              Pipeline<NDList> pipeline =
                  GradwireDjl.pipeline(stage, adam(), group, options, ROW)) {
            assertThat(pipeline.resume(saves)).isEqualTo(resumes > 0);
            while (pipeline.epoch() < 4) {
              train(pipeline, range(100L * pipeline.replica(), 10));
              pipeline.endEpoch();
              if (pipeline.epoch() == 2) {
                pipeline.save(saves);
              }
            }
            assertThat(own.get(1).getParameters().get("runningMean").getArray().toFloatArray())
                .doesNotContain(0f);
            return weights(own);
          }
        };
    float[] unbroken = run.apply(0);
    assertThat(run.apply(1)).isEqualTo(unbroken);
  }

  private static void refusesTwoArrays(Communicator group) {
    PipelineOptions options = PipelineOptions.ofStages(2);
    try (Model stage = model(List.of(layer(0)))) {
      Shape[] shapes = group.rank() == 0 ? new Shape[] {ROW} : new Shape[] {ROW, ROW};
      assertThatThrownBy(() -> GradwireDjl.pipeline(stage, adam(), group, options, shapes))
          .isInstanceOf(IllegalArgumentException.class)
          .hasMessageContaining("stage 1 has 2 input shapes");
    }
    Block twice =
        new SequentialBlock().add(layer(0)).add(list -> new NDList(list.head(), list.head()));
    assertThatThrownBy(
            () -> {
              try (Model stage = model(List.of(twice));
                  Pipeline<NDList> pipeline =
                      GradwireDjl.pipeline(stage, adam(), group, options, ROW)) {
                train(pipeline, range(0, 4));
              }
            })
        .hasMessageContaining("a boundary takes one array");
  }

  private static int losesAProcess(Communicator world) {
    try (Model stage = model(List.of(layer(0)));
        Pipeline<NDList> pipeline =
            GradwireDjl.pipeline(stage, adam(), world, PipelineOptions.ofStages(2), ROW)) {
      assertThatThrownBy(
              () -> {
                while (pipeline.step() < 100) {
                  if (world.rank() == 3 && pipeline.step() == 2) {
                    Runtime.getRuntime().halt(0);
                  }
                  train(pipeline, range(0, 8));
                }
              })
          .isInstanceOf(GroupLostException.class);
    }
    return world.rank();
  }

  @Test
  void aGarbageCollectionBetweenThePassesCorruptsNoScalarOfTheGraph() throws Exception {
    runOnRanks(
        1,
        world ->
            assertThat(trainedWith(world, x -> DjlTestModels.collectingGarbage(x.mul(0.5f))))
                .isEqualTo(trainedWith(world, x -> x.mul(x.getManager().create(0.5f)))));
  }

  private static float[] trainedWith(Communicator world, UnaryOperator<NDArray> last) {
    List<Block> own = List.of(layer(0), LambdaBlock.singleton(last));
    PipelineOptions options = PipelineOptions.ofStages(1).microBatches(2);
    try (Model stage = model(own);
        Pipeline<NDList> pipeline = GradwireDjl.pipeline(stage, momentum(), world, options, ROW)) {
      train(pipeline, range(0, 4));
      return weights(own);
    }
  }
}
