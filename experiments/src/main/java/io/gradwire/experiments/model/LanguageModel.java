package io.gradwire.experiments.model;

import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.engine.EngineException;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.TrainingConfig;
import ai.djl.training.optimizer.Adam;
import io.gradwire.Communicator;
import io.gradwire.compress.Tensor;
import io.gradwire.djl.GradwireDjl;
import io.gradwire.djl.ReplicaTrainer;
import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.train.run.TrainableModel;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.util.Arrays;
import java.util.Objects;
import java.util.concurrent.atomic.DoubleAdder;
import org.jspecify.annotations.Nullable;

/** A DJL transformer, or one pipeline stage of it, trained with Adam and a cosine learning rate. */
final class LanguageModel implements TrainableModel {
  private static final String ENGINE = "PyTorch";

  private final int context;
  private final TransformerStage block;
  private final Model model;
  private final NextByteLoss loss = new NextByteLoss();
  private final int batch;
  private final CosineLearningRate rate;
  private @Nullable ReplicaTrainer trainer;
  private @Nullable Pipeline<NDList> pipeline;

  private record Batch(NDList bytes, NDList next) {}

  LanguageModel(TransformerDimensions size, TransformerStage block, TrainingPlan plan) {
    batch = plan.batch();
    rate = new CosineLearningRate(plan.learningRate(), plan.steps());
    context = size.context();
    this.block = block;
    if (!Engine.hasEngine(ENGINE)) {
      throw new IllegalStateException(
          "DJL's PyTorch engine is not on the class path, and the archive leaves it out; in a"
              + " checkout run \"mvn -Dquick -pl djl-engine package\", and copy the jars in"
              + " djl-engine/target/lib to the archive's lib, or list them in GRADWIRE_CLASSPATH");
    }
    try {
      model = Model.newInstance("lm", ENGINE);
    } catch (EngineException e) {
      throw new IllegalStateException(
          "cannot load DJL's PyTorch engine ("
              + Objects.requireNonNullElse(e.getCause(), e)
              + "); it unpacks itself into DJL_CACHE_DIR or ~/.djl.ai, which needs 500 MB",
          e);
    }
    model.setBlock(block);
  }

  @Override
  public Replica attach(
      Communicator world, ReplicaOptions replica, @Nullable PipelineOptions stages) {
    closeTrainer();

    TrainingConfig config =
        new DefaultTrainingConfig(loss)
            .optDevices(new Device[] {model.getNDManager().getDevice()})
            .optOptimizer(Adam.builder().optLearningRateTracker(rate).build());

    if (stages != null) {
      pipeline = GradwireDjl.pipeline(model, config, world, stages, block.inputShape(batch));
      return pipeline;
    }
    trainer = GradwireDjl.newTrainer(model, config, world, replica);
    trainer.initialize(block.inputShape(batch));
    return trainer.replica();
  }

  @Override
  public double fit(ExampleSet examples) {
    try (NDManager step = model.getNDManager().newSubManager()) {
      Batch text = load(examples, step);
      if (pipeline != null) {
        long[] samples = Arrays.stream(examples.ids()).asLongStream().toArray();
        return pipeline.train(samples, text.bytes(), text.next()).orElse(Double.NaN);
      }
      ReplicaTrainer whole = requireNonNull(trainer);
      NDArray mean;
      try (GradientCollector collector = whole.newGradientCollector()) {
        mean = loss.evaluate(text.next(), whole.forward(text.bytes()));
        collector.backward(mean);
      }
      whole.step();
      return mean.getFloat();
    }
  }

  /** Each example counts as correct by the fraction of its bytes that are predicted correctly. */
  @Override
  public Score score(ExampleSet examples) {
    DoubleAdder total = new DoubleAdder();
    long correct =
        loss.countCorrectDuring(
            () -> {
              for (int from = 0; from < examples.size(); from += batch) {
                ExampleSet slice = examples.slice(from, Math.min(examples.size(), from + batch));
                total.add(meanLoss(slice) * slice.size());
              }
            });
    return new Score((double) correct / context, total.sum());
  }

  private double meanLoss(ExampleSet examples) {
    try (NDManager step = model.getNDManager().newSubManager()) {
      Batch text = load(examples, step);
      if (pipeline != null) {
        return pipeline.evaluate(examples.size(), text.bytes(), text.next()).orElse(0);
      }
      return loss.evaluate(
              text.next(), block.forward(new ParameterStore(step, false), text.bytes(), false))
          .getFloat();
    }
  }

  private Batch load(ExampleSet examples, NDManager manager) {
    long[] bytes = new long[examples.size() * context];
    long[] next = new long[bytes.length];
    float[] row = new float[context];
    for (int i = 0; i < examples.size(); i++) {
      int id = examples.ids()[i];
      examples.source().readFeatures(id, row);
      for (int at = 0; at < context; at++) {
        bytes[i * context + at] = (long) row[at];
        next[i * context + at] =
            at + 1 < context ? (long) row[at + 1] : examples.source().label(id);
      }
    }
    Shape shape = new Shape(examples.size(), context);
    return new Batch(
        new NDList(manager.create(bytes, shape)), new NDList(manager.create(next, shape)));
  }

  @Override
  public Tensor weights() {
    return Tensor.concat(
        block.getParameters().values().stream()
            .map(parameter -> Tensor.wrap(parameter.getArray().toFloatArray()))
            .toList());
  }

  @Override
  public void setWeights(float[] weights) {
    int from = 0;
    for (Parameter parameter : block.getParameters().values()) {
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
