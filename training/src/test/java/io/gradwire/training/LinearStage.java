package io.gradwire.training;

import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.adapter.MicroBatch;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.PipelineStage;
import io.gradwire.training.adapter.ReplicaDriver;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;

/**
 * A stage with no framework. It multiplies each value by its own weight, and the last stage
 * computes the squared error.
 */
final class LinearStage implements PipelineStage<float[][]>, ModelAdapter {
  static final int WIDTH = 256;
  private static final float RATE = 0.05f;

  final float[] weights = new float[WIDTH];

  /** Records an F for each forward pass and a B for each backward pass. */
  final StringBuilder order = new StringBuilder();

  Runnable beforeForward = () -> {};
  Runnable beforeState = () -> {};
  Consumer<float[]> beforeUpdate = gradient -> {};

  private final float[] gradient = new float[WIDTH];
  private long steps;
  private ReplicaDriver replica;

  LinearStage() {
    Arrays.fill(weights, 0.8f);
  }

  Pipeline<float[][]> open(Communicator world, PipelineOptions options) {
    return PipelineStage.openPipeline(world, options, "a linear model", coordinates -> this);
  }

  @Override
  public ReplicaDriver replicate(Communicator twins, ReplicaOptions options) {
    replica = ReplicaDriver.open(twins, this, options);
    return replica;
  }

  @Override
  public long examplesIn(float[][] batch) {
    return batch.length;
  }

  @Override
  public void beginBatch() {
    Arrays.fill(gradient, 0);
  }

  @Override
  public Pass<float[][]> begin(MicroBatch part, boolean training, float[][] inputs) {
    return new LinearPass(part, training, flat(inputs, part));
  }

  @Override
  public Pass<float[][]> begin(
      MicroBatch part, boolean training, long[] shape, DataType type, Consumer<Tensor> fill) {
    float[] input = new float[part.count() * WIDTH];
    fill.accept(Tensor.wrap(input));
    return new LinearPass(part, training, input);
  }

  private static float[] flat(float[][] rows, MicroBatch part) {
    float[] flat = new float[part.count() * WIDTH];
    for (int i = 0; i < part.count(); i++) {
      System.arraycopy(rows[part.from() + i], 0, flat, i * WIDTH, WIDTH);
    }
    return flat;
  }

  @Override
  public void update(int examples) {
    beforeUpdate.accept(gradient);
    replica.onBatch(examples);
  }

  @Override
  public void endEpoch() {
    replica.endEpoch();
  }

  @Override
  public Layout layout() {
    return Layout.flat(WIDTH);
  }

  @Override
  public Tensor weights() {
    return Tensor.wrap(weights);
  }

  @Override
  public Tensor gradient() {
    return Tensor.wrap(gradient);
  }

  @Override
  public Tensor optimizerState() {
    beforeState.run();
    return Tensor.concat(List.of());
  }

  @Override
  public long stepCount() {
    return steps;
  }

  @Override
  public void setCounts(long steps, long epochs) {
    this.steps = steps;
  }

  @Override
  public void runOptimizer(Round round) {
    for (int i = 0; i < WIDTH; i++) {
      weights[i] -= RATE * gradient[i];
    }
  }

  @Override
  public void close() {}

  private final class LinearPass implements Pass<float[][]> {
    private final MicroBatch part;
    private final boolean training;
    private final float[] input;
    private final float[] values;

    LinearPass(MicroBatch part, boolean training, float[] input) {
      this.part = part;
      this.training = training;
      this.input = input;
      values = new float[input.length];
    }

    @Override
    public Tensor forward() {
      beforeForward.run();
      order.append('F');
      for (int i = 0; i < input.length; i++) {
        values[i] = input[i] * weights[i % WIDTH];
      }
      return Tensor.wrap(values);
    }

    @Override
    public long[] outputShape() {
      return new long[] {WIDTH};
    }

    @Override
    public void backward(Consumer<Tensor> fill) {
      fill.accept(Tensor.wrap(values));
      order.append('B');
      for (int i = 0; i < input.length; i++) {
        gradient[i % WIDTH] += values[i] * input[i];
        values[i] *= weights[i % WIDTH];
      }
    }

    @Override
    public double finish(float[][] labels) {
      forward();
      float[] wanted = flat(labels, part);
      double loss = 0;
      for (int i = 0; i < values.length; i++) {
        float error = values[i] - wanted[i];
        loss += error * error;
        values[i] = 2 * error / part.batchSize();
      }
      if (training) {
        backward(alreadyThere -> {});
      }
      return loss / part.batchSize();
    }

    @Override
    public Tensor inputGradient() {
      return Tensor.wrap(values);
    }

    @Override
    public void close() {}
  }
}
