package io.gradwire.djl;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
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
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import io.gradwire.Communicator;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.training.ReplicaOptions;
import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Small models, data and training loops. An example is a function of its index, so any JVM can
 * generate it.
 */
final class DjlTestModels {
  static final int FEATURES = 6;
  static final int OUTPUTS = 3;
  static final Shape INPUT = new Shape(1, FEATURES);

  /** The optimizers under test. All but one have a changing learning rate. */
  enum OptimizerKind {
    ADAM,
    ADAMW,
    MOMENTUM,
    STEPPED_ADAM;

    Optimizer create() {
      Tracker cosine =
          Tracker.warmUp()
              .optWarmUpSteps(2)
              .optWarmUpBeginValue(0.002f)
              .setMainTracker(
                  Tracker.cosine()
                      .setBaseValue(0.01f)
                      .optFinalValue(0.001f)
                      .setMaxUpdates(12)
                      .build())
              .build();
      return switch (this) {
        case ADAM -> Optimizer.adam().optLearningRateTracker(cosine).optEpsilon(1e-4f).build();
        case ADAMW ->
            Optimizer.adamW()
                .optLearningRateTracker(cosine)
                .optEpsilon(1e-4f)
                .optClipGrad(0.2f)
                .build();
        case MOMENTUM ->
            Optimizer.sgd()
                .setLearningRateTracker(Tracker.fixed(0.02f))
                .optMomentum(0.9f)
                .optWeightDecays(0.01f)
                .setRescaleGrad(0.5f)
                .build();
        case STEPPED_ADAM ->
            Optimizer.adam()
                .optLearningRateTracker(
                    Tracker.multiFactor()
                        .setBaseValue(0.01f)
                        .setSteps(new int[] {2, 6})
                        .optFactor(0.5f)
                        .build())
                .build();
      };
    }
  }

  private DjlTestModels() {}

  static DefaultTrainingConfig config(Optimizer optimizer) {
    return new DefaultTrainingConfig(Loss.l2Loss())
        .optOptimizer(optimizer)
        .optDevices(new Device[] {Device.cpu()});
  }

  static DefaultTrainingConfig config(OptimizerKind optimizerKind) {
    return config(optimizerKind.create());
  }

  static Model model(int seed, Block... blocks) {
    Engine.getInstance().setRandomSeed(seed);
    Model model = Model.newInstance("test", Device.cpu());
    model.setBlock(new SequentialBlock().addAll(blocks));
    return model;
  }

  static Linear linear(int units) {
    return Linear.builder().setUnits(units).build();
  }

  static Model mlp(int seed) {
    return model(seed, linear(40), Activation.tanhBlock(), linear(OUTPUTS));
  }

  static Model normalized(int seed) {
    return model(
        seed, BatchNorm.builder().build(), linear(40), Activation.tanhBlock(), linear(OUTPUTS));
  }

  /**
   * A model whose first weights are a transposed view. DJL gives only copies of such an array, and
   * of its gradient and moments.
   */
  static Model strided(int seed) {
    Model model = mlp(seed);
    Parameter weights = model.getBlock().getParameters().get("01Linear_weight");
    weights.setInitializer(
        (manager, shape, type) ->
            manager.randomNormal(new Shape(FEATURES, 40)).muli(0.4f).transpose());
    return model;
  }

  /** The indexes of a rank's examples in one step. */
  static int[] examples(int rank, long step, int count) {
    return IntStream.range(0, count).map(i -> (int) step * 1000 + rank * 100 + i).toArray();
  }

  static int[] concat(int[]... batches) {
    return Arrays.stream(batches).flatMapToInt(Arrays::stream).toArray();
  }

  static NDArray features(NDManager manager, int[] examples) {
    float[] values = new float[examples.length * FEATURES];
    for (int i = 0; i < examples.length; i++) {
      System.arraycopy(
          LocalGroup.gaussian(examples[i], FEATURES), 0, values, i * FEATURES, FEATURES);
    }
    return manager.create(values, new Shape(examples.length, FEATURES));
  }

  static NDArray labels(NDArray features) {
    return features.get(":, :3").sub(features.get(":, 3:")).tanh();
  }

  static Dataset dataset(Model model, int[] examples, int batchSize) {
    NDArray features = features(model.getNDManager(), examples);
    return new ArrayDataset.Builder()
        .setData(features)
        .optLabels(labels(features))
        .setSampling(batchSize, false)
        .build();
  }

  /** Runs the forward and backward pass of a hand-written loop, and returns the loss. */
  static float backward(Trainer trainer, int[] examples, float scale) {
    try (NDManager scope = trainer.getManager().newSubManager();
        GradientCollector collector = trainer.newGradientCollector()) {
      NDArray features = features(scope, examples);
      NDArray loss =
          trainer
              .getLoss()
              .evaluate(new NDList(labels(features)), trainer.forward(new NDList(features)));
      collector.backward(loss.mul(scale));
      return loss.getFloat();
    }
  }

  static float step(Trainer trainer, int[] examples) {
    float loss = backward(trainer, examples, 1);
    trainer.step();
    return loss;
  }

  /** Trains on the batches with DJL's own trainer, and returns the weights. */
  static float[] trainAlone(Model model, OptimizerKind optimizerKind, List<int[]> batches) {
    try (model;
        Trainer trainer = model.newTrainer(config(optimizerKind))) {
      trainer.initialize(INPUT);
      batches.forEach(batch -> step(trainer, batch));
      return weights(model);
    }
  }

  static ReplicaTrainer trainer(
      Model model, OptimizerKind optimizerKind, Communicator world, ReplicaOptions options) {
    ReplicaTrainer trainer = GradwireDjl.newTrainer(model, config(optimizerKind), world, options);
    trainer.initialize(INPUT);
    return trainer;
  }

  static ReplicaTrainer trainer(
      Model model, OptimizerKind optimizerKind, Communicator world, String spec) {
    return trainer(model, optimizerKind, world, ReplicaOptions.of(spec));
  }

  static float[] weights(Model model) {
    FloatBuffer all = FloatBuffer.allocate(1000);
    model
        .getBlock()
        .getParameters()
        .values()
        .forEach(parameter -> all.put(parameter.getArray().toFloatArray()));
    return Arrays.copyOf(all.array(), all.position());
  }

  static float[] weights(Model model, String path) {
    return model.getBlock().getParameters().get(path).getArray().toFloatArray();
  }

  static ReplicaOptions options(String spec) {
    Compression none = Compression.parse("none");
    return switch (spec) {
      case "sharded exactly" -> ReplicaOptions.ofSharded(none, none);
      case "sharded" -> ReplicaOptions.ofSharded();
      default -> ReplicaOptions.of(spec);
    };
  }

  static Model model(String kind, int seed) {
    return switch (kind) {
      case "strided" -> strided(seed);
      case "normalized" -> normalized(seed);
      default -> mlp(seed);
    };
  }

  /** Frees the buffers that nothing holds, and has new ones take their memory. */
  static NDArray collectingGarbage(NDArray passed) {
    System.gc();
    for (int i = 0; i < 20_000; i++) {
      ByteBuffer.allocateDirect(Float.BYTES).putInt(-1);
    }
    return passed;
  }

  static TrainingListener validationRecorder(List<float[]> validated) {
    return new TrainingListenerAdapter() {
      @Override
      public void onValidationBatch(Trainer trainer, BatchData data) {
        validated.add(weights(trainer.getModel()));
      }
    };
  }

  static void trainUntil(ReplicaTrainer trainer, int rank, long step) {
    while (trainer.replica().step() < step) {
      step(trainer, examples(rank, trainer.replica().step(), 4));
    }
  }
}
