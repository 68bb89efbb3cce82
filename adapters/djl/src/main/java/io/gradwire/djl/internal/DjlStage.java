package io.gradwire.djl.internal;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.training.GradientCollector;
import ai.djl.training.ParameterStore;
import ai.djl.training.TrainingConfig;
import io.gradwire.Communicator;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.MicroBatch;
import io.gradwire.training.adapter.PipelineStage;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.adapter.StageCoordinates;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Runs a DJL block as one stage of a pipeline. The engine keeps an autograd graph for each
 * micro-batch in flight, and accumulates their gradients itself.
 */
public final class DjlStage implements PipelineStage<NDList> {
  private final Model model;
  private final TrainingConfig config;
  private final StageCoordinates coordinates;
  private final NDManager manager;
  private final ParameterStore parameterStore;

  /** False for a fully frozen first stage, in which nothing needs a gradient. */
  private final boolean hasGraph;

  private @Nullable DjlBlockReplica blockReplica;

  /** Open during a training batch, and null otherwise. */
  private @Nullable GradientCollector collector;

  private DjlStage(
      Model model,
      TrainingConfig config,
      StageCoordinates coordinates,
      Compression gradients,
      Shape[] shapes) {
    this.model = model;
    this.config = config;
    this.coordinates = coordinates;
    if (!coordinates.isFirst() && shapes.length != 1) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s has %d input shapes, but one array crosses a boundary; join the arrays into one",
              coordinates,
              shapes.length));
    }
    DjlBlockReplica.prepare(model, config, ReplicaOptions.of(gradients));
    model.getBlock().initialize(model.getNDManager(), model.getDataType(), shapes);
    List<Parameter> all = model.getBlock().getParameters().values();
    if (all.isEmpty()) {
      throw new IllegalArgumentException(
          coordinates + " has no parameters; merge it with an adjacent stage");
    }
    hasGraph = !coordinates.isFirst() || all.stream().anyMatch(Parameter::requiresGradient);
    manager = model.getNDManager().newSubManager();
    parameterStore = new ParameterStore(manager, false);
  }

  public static Pipeline<NDList> open(
      Model model,
      TrainingConfig config,
      Communicator world,
      PipelineOptions options,
      Shape[] shapes) {
    return PipelineStage.openPipeline(
        world,
        options,
        "a DJL block for each stage",
        coordinates -> new DjlStage(model, config, coordinates, options.gradients(), shapes));
  }

  @Override
  public ReplicaDriver replicate(Communicator stageReplicas, ReplicaOptions options) {
    blockReplica = new DjlBlockReplica(model, config.getOptimizer(), stageReplicas, options);
    return blockReplica.replica();
  }

  @Override
  public long examplesIn(NDList batch) {
    long[] lengths =
        batch.stream()
            .mapToLong(array -> array.isScalar() ? 0 : array.getShape().get(0))
            .distinct()
            .toArray();
    if (lengths.length > 1) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "arrays of the shapes %s cannot be cut into micro-batches; give each a row for each"
                  + " example",
              Arrays.toString(batch.getShapes())));
    }
    return lengths.length == 0 ? 0 : lengths[0];
  }

  @Override
  public void beginBatch() {
    collector = ThreadLocalGradientCollector.open(manager.getEngine(), model.getBlock());
  }

  @Override
  public Pass<NDList> begin(MicroBatch batch, boolean training, NDList inputs) {
    NDManager scope = manager.newSubManager();
    return new MicroBatchPass(batch, training, scope, copyRows(scope, inputs, batch));
  }

  @Override
  public Pass<NDList> begin(
      MicroBatch batch, boolean training, long[] shape, DataType type, Consumer<Tensor> fill) {
    NDManager scope = manager.newSubManager();
    NDArray input =
        newFilledArray(
            scope,
            new Shape(batch.count()).add(shape),
            ai.djl.ndarray.types.DataType.valueOf(type.name()),
            fill);
    input.setRequiresGradient(training);
    return new MicroBatchPass(batch, training, scope, new NDList(input));
  }

  private static NDArray newFilledArray(
      NDManager scope, Shape shape, ai.djl.ndarray.types.DataType type, Consumer<Tensor> fill) {
    NDArray array = scope.zeros(shape, type);
    NDArrayTensor view = new NDArrayTensor(scope, array);
    fill.accept(view.tensor());
    view.copyToArray();
    return array;
  }

  /**
   * Copies a micro-batch's rows. With views, an in-place operation on one micro-batch would
   * invalidate the autograd graphs of the others.
   */
  private static NDList copyRows(NDManager scope, NDList arrays, MicroBatch batch) {
    NDIndex range = new NDIndex().addSliceDim(batch.from(), batch.to());
    NDList rows = new NDList(arrays.size());
    for (NDArray array : arrays) {
      NDArray slice = array.get(scope, range).duplicate().toDevice(scope.getDevice(), false);
      slice.attach(scope);
      slice.setName(array.getName());
      rows.add(slice);
    }
    return rows;
  }

  @Override
  public void update(int examples) {
    closeCollector();
    requireNonNull(blockReplica).stepEvenIfZero(examples);
  }

  @Override
  public void discardGradient() {
    closeCollector();
    requireNonNull(blockReplica).discardGradient();
  }

  @Override
  public void endEpoch() {
    requireNonNull(blockReplica).endEpoch();
  }

  private void closeCollector() {
    if (collector != null) {
      collector.close();
      collector = null;
    }
  }

  @Override
  public void close() {
    closeCollector();
    manager.close();
  }

  /** The forward and backward pass of one micro-batch. Closing it frees its arrays. */
  private final class MicroBatchPass implements Pass<NDList> {
    private final MicroBatch batch;
    private final boolean training;
    private final NDManager scope;
    private final NDList input;

    /** Keeps the memory that the graph points into alive: see {@link NDArrayCreationWatcher}. */
    private final List<ByteBuffer> buffers = new ArrayList<>();

    private @Nullable NDArray output;

    MicroBatchPass(MicroBatch batch, boolean training, NDManager scope, NDList input) {
      this.batch = batch;
      this.training = training;
      this.scope = scope;
      this.input = input;
    }

    private <R> R retainBuffers(Supplier<R> work) {
      NDArrayCreationWatcher watcher = new NDArrayCreationWatcher(buffers::add);
      try (watcher) {
        return work.get();
      }
    }

    private NDList runForward() {
      // Pass a copy of the list, because a block may add to it.
      return retainBuffers(
          () -> model.getBlock().forward(parameterStore, new NDList(input), training));
    }

    @Override
    public Tensor forward() {
      NDList outputs = runForward();
      if (outputs.size() != 1
          || !NDArrayTensor.supports(outputs.head().getDataType())
          || outputs.head().isScalar()
          || outputs.head().getShape().get(0) != batch.count()) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "%s turns %d examples into %s, but a boundary takes one array of float32 or float16"
                    + " with a row for each; join the arrays, or split the model elsewhere",
                coordinates,
                batch.count(),
                outputs.stream().map(out -> out.getShape() + " " + out.getDataType()).toList()));
      }
      output = outputs.head();
      return new NDArrayTensor(scope, output).tensor();
    }

    @Override
    public long[] outputShape() {
      return requireNonNull(output).getShape().slice(1).getShape();
    }

    @Override
    public void backward(Consumer<Tensor> fill) {
      NDArray activations = requireNonNull(output);
      NDArray gradient =
          newFilledArray(scope, activations.getShape(), activations.getDataType(), fill);
      backpropagate(gradient.mul(activations).sum());
    }

    @Override
    public double finish(NDList labels) {
      NDArray loss =
          retainBuffers(
              () ->
                  config.getLossFunction().evaluate(copyRows(scope, labels, batch), runForward()));
      if (loss.size() != 1) {
        throw new IllegalArgumentException(
            "the loss has the shape " + loss.getShape() + "; return its mean over the examples");
      }
      if (training) {
        // With a plain number as the factor, DJL would free the number's memory while the backward
        // pass still needs it.
        backpropagate(loss.mul(scope.create((float) batch.share())));
      }
      NDArray value = NDArrayTensor.attachTo(scope, loss.stopGradient());
      return batch.share()
          * value.toType(ai.djl.ndarray.types.DataType.FLOAT32, false).toFloatArray()[0];
    }

    private void backpropagate(NDArray target) {
      if (hasGraph) {
        requireNonNull(collector).backward(target);
      }
    }

    @Override
    public Tensor inputGradient() {
      return new NDArrayTensor(scope, NDArrayTensor.gradientOf(input.head())).tensor();
    }

    @Override
    public void close() {
      scope.close();
      buffers.clear();
    }
  }
}
