package io.gradwire.experiments.model;

import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.engine.EngineException;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.TrainingConfig;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import io.gradwire.Communicator;
import io.gradwire.compress.Tensor;
import io.gradwire.djl.GradwireDjl;
import io.gradwire.djl.ReplicaTrainer;
import io.gradwire.experiments.train.run.OptimizerKind;
import io.gradwire.experiments.train.run.TrainableModel;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.util.Arrays;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * What the DJL models share: the engine, the optimizer, a training step, and access to the weights.
 */
abstract class DjlTrainableModel implements TrainableModel {
  private static final String ENGINE = "PyTorch";

  final Model model;
  private final Shape inputShape;
  private final Loss loss;
  private final TrainingPlan plan;
  private @Nullable ReplicaTrainer trainer;

  DjlTrainableModel(Block block, Shape inputShape, Loss loss, TrainingPlan plan) {
    this.inputShape = inputShape;
    this.loss = loss;
    this.plan = plan;
    if (!Engine.hasEngine(ENGINE)) {
      throw new IllegalStateException(
          "DJL's PyTorch engine is not on the class path, and the archive leaves it out; in a"
              + " checkout run \"mvn -Dquick -pl djl-engine package\", and copy the jars in"
              + " djl-engine/target/lib to the archive's lib, or list them in GRADWIRE_CLASSPATH");
    }
    try {
      model = Model.newInstance("model", ENGINE);
    } catch (EngineException e) {
      throw new IllegalStateException(
          "cannot load DJL's PyTorch engine ("
              + Objects.requireNonNullElse(e.getCause(), e)
              + "); it unpacks itself into DJL_CACHE_DIR or ~/.djl.ai, which needs 500 MB",
          e);
    }

    model.setBlock(block);
    block.initialize(model.getNDManager(), DataType.FLOAT32, inputShape);
  }

  /** Closes any earlier trainer, and returns the configuration for a new one. */
  final TrainingConfig newConfig() {
    closeTrainer();
    return new DefaultTrainingConfig(loss)
        .optDevices(new Device[] {model.getNDManager().getDevice()})
        .optOptimizer(newOptimizer());
  }

  private Optimizer newOptimizer() {
    CosineLearningRate rate = new CosineLearningRate(plan.learningRate(), plan.steps());
    return switch (plan.optimizer()) {
      case NESTEROV ->
          Optimizer.sgd()
              .setLearningRateTracker(rate)
              .optMomentum((float) OptimizerKind.MOMENTUM)
              .build();
      case ADAM -> Optimizer.adam().optLearningRateTracker(rate).build();
      case ADAMW ->
          Optimizer.adamW()
              .optLearningRateTracker(rate)
              .optWeightDecays((float) OptimizerKind.WEIGHT_DECAY)
              .build();
    };
  }

  @Override
  public Replica attach(
      Communicator world, ReplicaOptions replica, @Nullable PipelineOptions stages) {
    trainer = GradwireDjl.newTrainer(model, newConfig(), world, replica);
    trainer.initialize(inputShape);
    return trainer.replica();
  }

  /** Takes one training step, and returns the batch's loss. */
  final double step(NDList inputs, NDList labels) {
    ReplicaTrainer attached = requireNonNull(trainer);
    NDArray mean;
    try (GradientCollector collector = attached.newGradientCollector()) {
      mean = loss.evaluate(labels, attached.forward(inputs));
      collector.backward(mean);
    }
    attached.step();
    return mean.getFloat();
  }

  final NDList predict(NDList inputs) {
    return model.getBlock().forward(new ParameterStore(inputs.getManager(), false), inputs, false);
  }

  @Override
  public Tensor weights() {
    return Tensor.concat(
        model.getBlock().getParameters().values().stream()
            .map(parameter -> Tensor.wrap(parameter.getArray().toFloatArray()))
            .toList());
  }

  @Override
  public void setWeights(float[] weights) {
    int from = 0;
    for (Parameter parameter : model.getBlock().getParameters().values()) {
      NDArray array = parameter.getArray();
      int to = from + (int) array.size();
      try (NDArray values =
              model.getNDManager().create(Arrays.copyOfRange(weights, from, to), array.getShape());
          NDArray target = array.stopGradient()) {
        target.set(new NDIndex("..."), values);
      }
      from = to;
    }
  }

  private void closeTrainer() {
    if (trainer != null) {
      trainer.close();
      trainer = null;
    }
  }

  @Override
  public void close() {
    try (model) {
      closeTrainer();
    }
  }
}
