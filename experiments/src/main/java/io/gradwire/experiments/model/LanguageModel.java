package io.gradwire.experiments.model;

import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import io.gradwire.Communicator;
import io.gradwire.djl.GradwireDjl;
import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.experiments.train.run.TrainingPlan;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.util.Arrays;
import java.util.concurrent.atomic.DoubleAdder;
import org.jspecify.annotations.Nullable;

/** A DJL transformer, or one pipeline stage of it. */
final class LanguageModel extends DjlTrainableModel {
  private final int context;
  private final int batch;
  private final Shape inputShape;
  private final NextByteLoss loss;
  private @Nullable Pipeline<NDList> pipeline;

  private record Batch(NDList bytes, NDList next) {}

  LanguageModel(
      TransformerDimensions size, TransformerStage block, NextByteLoss loss, TrainingPlan plan) {
    super(block, block.inputShape(plan.batch()), loss, plan);
    this.loss = loss;
    batch = plan.batch();
    context = size.context();
    inputShape = block.inputShape(batch);
  }

  @Override
  public Replica attach(
      Communicator world, ReplicaOptions replica, @Nullable PipelineOptions stages) {
    if (stages == null) {
      return super.attach(world, replica, null);
    }
    pipeline = GradwireDjl.pipeline(model, newConfig(), world, stages, inputShape);
    return pipeline;
  }

  @Override
  public double fit(ExampleSet examples) {
    try (NDManager step = model.getNDManager().newSubManager()) {
      Batch text = load(examples, step);
      if (pipeline != null) {
        long[] samples = Arrays.stream(examples.ids()).asLongStream().toArray();
        return pipeline.train(samples, text.bytes(), text.next()).orElse(Double.NaN);
      }
      return step(text.bytes(), text.next());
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

  @Override
  public boolean canScore() {
    return pipeline == null || pipeline.isReplicaRunning();
  }

  private double meanLoss(ExampleSet examples) {
    try (NDManager step = model.getNDManager().newSubManager()) {
      Batch text = load(examples, step);
      if (pipeline != null) {
        return pipeline.evaluate(examples.size(), text.bytes(), text.next()).orElse(0);
      }
      return loss.evaluate(text.next(), predict(text.bytes())).getFloat();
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
}
