package io.gradwire.dl4j.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.MismatchException;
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
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Deque;
import java.util.List;
import java.util.Locale;
import java.util.SplittableRandom;
import java.util.function.Consumer;
import java.util.function.ObjIntConsumer;
import java.util.stream.LongStream;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.jspecify.annotations.Nullable;
import org.nd4j.linalg.api.memory.MemoryWorkspace;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.indexing.INDArrayIndex;
import org.nd4j.linalg.indexing.NDArrayIndex;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Runs consecutive layers of a {@code MultiLayerNetwork} as one stage of a pipeline. A DL4J layer
 * remembers only its last forward pass. So every stage but the last keeps each micro-batch's input,
 * and recomputes the forward pass with the same random numbers before the backward pass. Batch norm
 * statistics change only through the gradient, so the recomputation does not count twice.
 *
 * <p>Dropout and weight noise are drawn from the network's seed, the step, the replica, the
 * micro-batch and the layer. Running statistics move by the mean over micro-batches and replicas.
 */
@SuppressWarnings("try") // A workspace takes effect by being open.
public final class Dl4jStage implements PipelineStage<INDArray>, Dl4jModelAdapter.Hooks {
  private static final Logger LOG = LoggerFactory.getLogger(Dl4jStage.class);

  /**
   * The relative amount by which a recomputed pass may differ, for devices that sum in no fixed
   * order.
   */
  private static final double RECOMPUTE_TOLERANCE = 1e-5;

  private final MultiLayerNetwork fullNetwork;
  private final StageCoordinates coordinates;
  private final Dl4jStagePartitioner partitioner;
  private final MultiLayerNetwork stageNetwork;
  private final Dl4jModelAdapter adapter;
  private final Dl4jLayerRunner layerRunner;

  /** The gradient summed over the batch's examples so far. */
  private final INDArray gradientSum;

  /** A pool of flat arrays for the activations and gradients that pass between stages. */
  private final Deque<INDArray> arrayPool = new ArrayDeque<>();

  private final long firstStep;
  private @Nullable ReplicaDriver replica;
  private long assembledStep;

  private Dl4jStage(
      MultiLayerNetwork fullNetwork,
      StageCoordinates coordinates,
      Compression gradients,
      int[] firstLayers) {
    this.fullNetwork = fullNetwork;
    this.coordinates = coordinates;
    partitioner = new Dl4jStagePartitioner(fullNetwork, coordinates.stages(), firstLayers);
    stageNetwork = partitioner.buildStageNetwork(coordinates.stage());
    Dl4jModelFacade facade = new Dl4jModelFacade(stageNetwork);
    adapter = new Dl4jModelAdapter(facade, requireNonNull(facade.updater(true)), gradients, this);

    layerRunner = new Dl4jLayerRunner(stageNetwork, partitioner.firstLayer(coordinates.stage()));
    gradientSum = adapter.flatGradient().ulike();
    firstStep = adapter.stepCount();
    assembledStep = firstStep;
  }

  public static Pipeline<INDArray> open(
      MultiLayerNetwork fullNetwork,
      Communicator world,
      PipelineOptions options,
      int[] firstLayers) {
    try (MemoryWorkspace noWorkspace = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
      fullNetwork.init();
      return PipelineStage.openPipeline(
          world,
          options,
          String.format(
              Locale.ROOT,
              "%d layers with %d parameters, cut before %s",
              fullNetwork.getnLayers(),
              fullNetwork.numParams(),
              Arrays.toString(firstLayers)),
          coordinates -> new Dl4jStage(fullNetwork, coordinates, options.gradients(), firstLayers));
    }
  }

  @Override
  public ReplicaDriver replicate(Communicator stageReplicas, ReplicaOptions options) {
    replica = ReplicaDriver.open(stageReplicas, adapter, options);
    return replica;
  }

  @Override
  public long examplesIn(INDArray batch) {
    return batch.isEmpty() || batch.rank() == 0 ? 0 : batch.size(0);
  }

  @Override
  public void beginBatch() {
    gradientSum.assign(0);
    // Layers before a frozen one do not write their gradient, which still holds the last update.
    adapter.flatGradient().assign(0);
  }

  @Override
  public Pass<INDArray> begin(MicroBatch batch, boolean training, INDArray inputs) {
    return new MicroBatchPass(batch, training, sliceRows(inputs, batch));
  }

  @Override
  public Pass<INDArray> begin(
      MicroBatch batch, boolean training, long[] shape, DataType type, Consumer<Tensor> fill) {
    if (type != adapter.gradient().dataType()) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "%s is %s, but was sent %s; build the same network on every rank",
              coordinates,
              adapter.gradient().dataType(),
              type));
    }
    List<INDArray> borrowed = new ArrayList<>();
    INDArray input =
        borrow(
            LongStream.concat(LongStream.of(batch.count()), Arrays.stream(shape)).toArray(),
            borrowed);
    fill.accept(Nd4jTensors.wrap(input));
    MicroBatchPass pass = new MicroBatchPass(batch, training, input);
    pass.borrowed.addAll(borrowed);
    return pass;
  }

  private static INDArray sliceRows(INDArray batch, MicroBatch range) {
    INDArrayIndex[] indexes = new INDArrayIndex[batch.rank()];
    Arrays.setAll(indexes, i -> NDArrayIndex.all());
    indexes[0] = NDArrayIndex.interval(range.from(), range.to());
    return batch.get(indexes);
  }

  /**
   * Takes an array from the pool, in C order so that each example is contiguous. Adds its memory to
   * {@code borrowed}, for the caller to return.
   */
  private INDArray borrow(long[] shape, List<INDArray> borrowed) {
    long length = Arrays.stream(shape).reduce(1, Math::multiplyExact);
    try (MemoryWorkspace noWorkspace = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
      INDArray flat = arrayPool.poll();
      if (flat == null || flat.length() < length) {
        flat = Nd4j.createUninitialized(gradientSum.dataType(), length);
      }
      borrowed.add(flat);
      return Dl4jParameter.slice(flat, 0, length).reshape('c', shape);
    }
  }

  @Override
  public void update(int examples) {
    ReplicaDriver openReplica = requireNonNull(replica);
    adapter.flatGradient().assign(gradientSum).divi(examples);
    // Regularization and constraints allocate arrays as large as the weights, so run them in the
    // workspace, which reuses that memory.
    layerRunner.runInWorkspace(
        () -> {
          openReplica.onBatch(examples);
          adapter.applyPendingUpdate();
          return openReplica;
        });
    adapter.setCounts(openReplica.step(), adapter.rule().epoch());
  }

  @Override
  public void endEpoch() {
    requireNonNull(replica).endEpoch();
    adapter.setCounts(adapter.stepCount(), adapter.rule().epoch() + 1L);
  }

  @Override
  public void gatherFullModel(ObjIntConsumer<Tensor> share) {
    for (int stage = 0; stage < partitioner.stages(); stage++) {
      share.accept(Nd4jTensors.wrap(partitioner.weights(stage)), stage);
    }
    assembledStep = adapter.stepCount();
    new Dl4jModelFacade(fullNetwork)
        .setCounts(stageNetwork.getIterationCount(), stageNetwork.getEpochCount());
  }

  @Override
  public boolean isFullModelStale() {
    return assembledStep != adapter.stepCount() && coordinates.stages() > 1;
  }

  /** Does nothing. The user has no access to the stage's network, so no hook can be dropped. */
  @Override
  public void reinstall() {}

  @Override
  public void uninstall() {
    if (isFullModelStale()) {
      LOG.warn(
          "The pipeline has failed, so only the layers of {} are trained in this worker's network;"
              + " resume from a checkpoint",
          coordinates);
    }
    if (adapter.stepCount() != firstStep) {
      Dl4jModelFacade facade = new Dl4jModelFacade(fullNetwork);
      facade.setCounts(stageNetwork.getIterationCount(), stageNetwork.getEpochCount());
      // The updater's state dates from before the pipeline's steps.
      facade.setUpdater(null);
    }
  }

  @Override
  public void close() {
    layerRunner.close();
    arrayPool.clear();
  }

  /** The forward and backward pass of one micro-batch. */
  private final class MicroBatchPass implements Pass<INDArray> {
    private final MicroBatch batch;
    private final boolean training;
    private final INDArray input;
    private final long seed;
    private final List<INDArray> borrowed = new ArrayList<>();
    private long[] outputShape = {};
    private double outputNorm;
    private @Nullable INDArray inputGradient;

    MicroBatchPass(MicroBatch batch, boolean training, INDArray input) {
      this.batch = batch;
      this.training = training;
      this.input = input;
      long mixed = fullNetwork.conf().getSeed();
      for (long next :
          new long[] {stageNetwork.getIterationCount(), coordinates.replica(), batch.index()}) {
        mixed = new SplittableRandom(mixed + next).nextLong();
      }
      seed = mixed;
    }

    @Override
    public Tensor forward() {
      INDArray output =
          layerRunner.runInWorkspace(
              () -> {
                INDArray out = layerRunner.forward(input, training, seed, false);
                if (out.size(0) != batch.count()) {
                  throw new IllegalArgumentException(
                      String.format(
                          Locale.ROOT,
                          "%s turns %d examples into %s, which has no row for each; cut the network"
                              + " before its time steps are flattened, or after they are restored",
                          coordinates,
                          batch.count(),
                          Arrays.toString(out.shape())));
                }
                outputNorm = out.norm1Number().doubleValue();
                return borrow(out.shape(), borrowed).assign(out);
              });
      outputShape = output.shape();
      return Nd4jTensors.wrap(output);
    }

    @Override
    public long[] outputShape() {
      return Arrays.copyOfRange(outputShape, 1, outputShape.length);
    }

    @Override
    public void backward(Consumer<Tensor> fill) {
      arrayPool.push(borrowed.remove(borrowed.size() - 1));
      INDArray gradient = borrow(outputShape, borrowed);
      layerRunner.runInWorkspace(
          () -> {
            // The recomputation needs no gradient, so it overlaps with the gradient's transfer.
            double norm = layerRunner.forward(input, true, seed, false).norm1Number().doubleValue();
            if (Math.abs(norm - outputNorm) > RECOMPUTE_TOLERANCE * outputNorm) {
              throw new IllegalStateException(
                  coordinates
                      + " gave other activations when it ran a micro-batch again; move layers that"
                      + " keep state, or draw random numbers from elsewhere than Nd4j.getRandom()"
                      + " as cuDNN's dropout does, to the last stage");
            }
            fill.accept(Nd4jTensors.wrap(gradient));
            return backpropagate(gradient);
          });
    }

    @Override
    public double finish(INDArray labels) {
      double loss =
          layerRunner.runInWorkspace(
              () -> {
                layerRunner.forward(input, training, seed, true);
                layerRunner.setLabels(sliceRows(labels, batch));
                if (training) {
                  backpropagate(null);
                }
                return layerRunner.loss(training);
              });
      return stageNetwork.conf().isMiniBatch() ? loss * batch.share() : loss;
    }

    private INDArray backpropagate(@Nullable INDArray gradient) {
      INDArray inputEpsilon = layerRunner.backward(gradient, batch.count());
      if (!coordinates.isFirst()) {
        INDArray out = borrow(input.shape(), borrowed);
        inputGradient = inputEpsilon == null ? out.assign(0) : out.assign(inputEpsilon);
      }
      for (Dl4jParameter parameter : adapter.rule().parameters()) {
        if (!parameter.isSummedOverBatch()) {
          // A statistic's change is already a mean, so weight it by the number of examples.
          parameter.gradient().muli(batch.count());
        }
      }
      return gradientSum.addi(adapter.flatGradient());
    }

    @Override
    public Tensor inputGradient() {
      return Nd4jTensors.wrap(requireNonNull(inputGradient));
    }

    @Override
    public void close() {
      arrayPool.addAll(borrowed);
      borrowed.clear();
    }
  }
}
