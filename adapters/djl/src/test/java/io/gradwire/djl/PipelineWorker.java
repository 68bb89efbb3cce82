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
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.OptionalDouble;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/**
 * One of the four processes of {@link PipelineTest}, since a JVM can have only one gradient
 * collector open. It leaves a file for each scenario that it passes.
 */
final class PipelineWorker {
  private static final int WIDTH = 128;
  private static final int LAYERS = 3;
  private static final Shape ROW = new Shape(1, WIDTH);
  private static final String AQSGD = "aqsgd:forward=2,backward=4";

  private final NDManager manager = NDManager.newBaseManager();
  private final Path folder;

  private PipelineWorker(Path folder) {
    this.folder = folder;
  }

  private interface Scenario {
    void run(Communicator group) throws Exception;
  }

  public static void main(String[] arguments) throws Exception {
    PipelineWorker worker = new PipelineWorker(Path.of(arguments[0]));
    try (Communicator world = Communicator.fromEnvironment()) {
      worker.on(world, 1, "one", group -> worker.matchesWhole(group, 1));
      worker.on(world, 2, "two", group -> worker.matchesWhole(group, 2));
      worker.on(world, 3, "three", group -> worker.matchesWhole(group, 3));
      worker.on(world, 4, "replicas", group -> worker.matchesWhole(group, 2));
      worker.on(world, 2, "aqsgd", worker::aqsgdLearns);
      worker.on(world, 4, "resume", worker::resumesExactly);
      worker.on(world, 2, "refusal", worker::refusesTwoArrays);
      worker.losesAProcess(world);
    }
  }

  private void on(Communicator world, int size, String name, Scenario scenario) throws Exception {
    if (world.rank() < size) {
      try (Communicator group = world.group(name, IntStream.range(0, size).boxed().toList())) {
        scenario.run(group);
      }
    }
    world.barrier();
    passed(world, name);
  }

  private void passed(Communicator world, String name) throws Exception {
    Files.createFile(folder.resolve(name + world.rank()));
  }

  /** The same weights wherever it is built. */
  private Block layer(int number) {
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

  /** The last stage has the layers that the others leave. */
  private static <T> List<T> share(List<T> layers, int stage, int stages) {
    return layers.subList(stage, stage == stages - 1 ? LAYERS : stage + 1);
  }

  private List<Block> layers() {
    return IntStream.range(0, LAYERS).mapToObj(this::layer).toList();
  }

  private static TrainingConfig config(Optimizer optimizer) {
    return new DefaultTrainingConfig(Loss.l2Loss()).optOptimizer(optimizer);
  }

  /** Unlike Adam, this shows a gradient of the wrong size. */
  private static TrainingConfig momentum() {
    return config(
        Optimizer.sgd().setLearningRateTracker(Tracker.fixed(2)).optMomentum(0.9f).build());
  }

  private static TrainingConfig adam() {
    Tracker rate =
        Tracker.cosine().setBaseValue(0.004f).optFinalValue(0.001f).setMaxUpdates(40).build();
    return config(Optimizer.adam().optLearningRateTracker(rate).build());
  }

  private NDList inputs(long[] samples) {
    FloatBuffer values = FloatBuffer.allocate(samples.length * WIDTH);
    Arrays.stream(samples).forEach(id -> values.put(LocalGroup.gaussian(100 + id, WIDTH)));
    return new NDList(manager.create(values.array(), new Shape(samples.length, WIDTH)));
  }

  private NDList labels(long[] samples) {
    return new NDList(inputs(samples).head().sin().mul(0.5f));
  }

  private OptionalDouble train(Pipeline<NDList> pipeline, long[] samples) {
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

  /** A second replica has batches of other sizes, and one fewer. */
  private void matchesWhole(Communicator group, int stages) {
    int[][] sizes = {{19, 3, 1}, {5, 9, 0}};
    int replicas = group.size() / stages;
    List<Block> whole = layers();
    List<Block> own = share(layers(), group.rank() % stages, stages);
    try (Model unsplit = model(whole);
        Trainer trainer = unsplit.newTrainer(momentum());
        Model stage = model(own);
        Pipeline<NDList> pipeline =
            GradwireDjl.pipeline(stage, momentum(), group, PipelineOptions.stages(stages), ROW)) {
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
          .containsExactly(weights(share(whole, pipeline.stage(), stages)), within(1e-5f));
      long[] test = range(1000, 11);
      float expected =
          trainer.getLoss().evaluate(labels(test), trainer.evaluate(inputs(test))).getFloat();
      OptionalDouble loss = pipeline.evaluate(test.length, inputs(test), labels(test));
      assertThat(loss.isPresent()).isEqualTo(pipeline.stage() == stages - 1);
      loss.ifPresent(value -> assertThat(value).isCloseTo(expected, within(1e-5)));
    }
  }

  private void aqsgdLearns(Communicator group) {
    double[] exact = lossAndBytes(group, "none");
    double[] aqsgd = lossAndBytes(group, AQSGD);
    assertThat(aqsgd[1]).isLessThan(exact[1] / 6);
    if (group.rank() == 1) {
      assertThat(aqsgd[0]).isLessThan(0.1).isLessThan(1.5 * exact[0]);
    }
  }

  /** The last loss over the first, and the bytes from the second epoch on. */
  private double[] lossAndBytes(Communicator group, String spec) {
    PipelineOptions options = PipelineOptions.stages(2).microBatches(2).activations(spec);
    try (Model stage = model(share(layers(), group.rank(), 2));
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
  private void resumesExactly(Communicator group) {
    PipelineOptions options =
        PipelineOptions.stages(2).microBatches(3).activations(AQSGD).gradients("int4");
    Path saves = folder.resolve("saves");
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

  private void refusesTwoArrays(Communicator group) {
    PipelineOptions options = PipelineOptions.stages(2);
    try (Model stage = model(List.of(layer(0)))) {
      Shape[] shapes = group.rank() == 0 ? new Shape[] {ROW} : new Shape[] {ROW, ROW};
      assertThatThrownBy(() -> GradwireDjl.pipeline(stage, adam(), group, options, shapes))
          .isInstanceOf(IllegalArgumentException.class)
          .hasMessageContaining("stage 1 has 2 input shapes");
    }
    Block twice =
        new SequentialBlock().add(layer(0)).add(list -> new NDList(list.head(), list.head()));
    try (Model stage = model(List.of(twice));
        Pipeline<NDList> pipeline = GradwireDjl.pipeline(stage, adam(), group, options, ROW)) {
      assertThatThrownBy(() -> train(pipeline, range(0, 4)))
          .hasMessageContaining("a boundary takes one array");
    }
  }

  private void losesAProcess(Communicator world) throws Exception {
    try (Model stage = model(List.of(layer(0)));
        Pipeline<NDList> pipeline =
            GradwireDjl.pipeline(stage, adam(), world, PipelineOptions.stages(2), ROW)) {
      assertThatThrownBy(
              () -> {
                while (pipeline.step() < 100) {
                  if (world.rank() == 3 && pipeline.step() == 2) {
                    passed(world, "loss");
                    Runtime.getRuntime().halt(0);
                  }
                  train(pipeline, range(0, 8));
                }
              })
          .isInstanceOf(GroupLostException.class);
    }
    passed(world, "loss");
  }
}
