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
import io.gradwire.training.internal.Learner;
import io.gradwire.training.internal.SynchronousReplica;
import io.gradwire.training.internal.pipeline.MicroBatch;
import io.gradwire.training.internal.pipeline.Place;
import io.gradwire.training.internal.pipeline.Runner;
import io.gradwire.training.internal.pipeline.Stage;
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

/** Runs consecutive layers of a {@code MultiLayerNetwork} as one stage of a pipeline. A DL4J layer remembers only its last forward pass. So every stage but the last keeps each micro-batch's input, and recomputes the forward pass with the same random numbers before the backward pass. Batch norm statistics change only through the gradient, so the recomputation does not count twice. */
@SuppressWarnings("try") // A workspace takes effect by being open.
public final class Dl4jStage implements Stage<INDArray>, Dl4jLearner.Hooks {
  private static final Logger LOG = LoggerFactory.getLogger(Dl4jStage.class);

  /** The relative amount by which a recomputed pass may differ, for devices that sum in no fixed order. */
  private static final double REPEAT_TOLERANCE = 1e-5;

  private final MultiLayerNetwork whole;
  private final Place place;
  private final Split split;
  private final MultiLayerNetwork part;
  private final Dl4jLearner learner;
  private final Layers layers;

  /** The gradient summed over the batch's examples so far. */
  private final INDArray sum;

  /** A pool of flat arrays for the activations and gradients that pass between stages. */
  private final Deque<INDArray> spare = new ArrayDeque<>();

  private final long firstStep;
  private @Nullable SynchronousReplica replica;
  private long assembledStep;

  private Dl4jStage(
      MultiLayerNetwork whole, Place place, Compression gradients, int[] firstLayers) {
    this.whole = whole;
    this.place = place;
    split = new Split(whole, place.stages(), firstLayers);
    part = split.part(place.stage());
    Network network = new Network.Stack(part);
    learner = new Dl4jLearner(network, requireNonNull(network.updater(true)), gradients, this);
    Attachment.requireMiniBatch(part, gradients);
    layers = new Layers(part, split.firstLayer(place.stage()));
    sum = learner.flatGradient().ulike();
    firstStep = learner.counts().step();
    assembledStep = firstStep;
  }

  public static Pipeline<INDArray> open(
      MultiLayerNetwork whole, Communicator world, PipelineOptions options, int[] firstLayers) {
    try (MemoryWorkspace outside = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
      whole.init();
      return Runner.open(
          world,
          options,
          String.format(
              Locale.ROOT,
              "%d layers with %d parameters, cut before %s",
              whole.getnLayers(),
              whole.numParams(),
              Arrays.toString(firstLayers)),
          place -> new Dl4jStage(whole, place, options.gradients(), firstLayers));
    }
  }

  @Override
  public SynchronousReplica replicate(Communicator twins, Compression gradients) {
    replica =
        new SynchronousReplica(twins, learner, ReplicaOptions.of(learner.compression()), null);
    return replica;
  }

  @Override
  public long examplesIn(INDArray batch) {
    return batch.isEmpty() || batch.rank() == 0 ? 0 : batch.size(0);
  }

  @Override
  public void beginBatch() {
    sum.assign(0);
    // Layers before a frozen one do not write their gradient, which still holds the last update.
    learner.flatGradient().assign(0);
  }

  @Override
  public Pass<INDArray> begin(MicroBatch batch, boolean training, INDArray inputs) {
    return new Trip(batch, training, rows(inputs, batch));
  }

  @Override
  public Pass<INDArray> begin(
      MicroBatch batch, boolean training, long[] shape, DataType type, Consumer<Tensor> fill) {
    if (type != learner.gradient().dataType()) {
      throw new MismatchException(
          String.format(
              Locale.ROOT,
              "%s is %s, but was sent %s; build the same network on every rank",
              place,
              learner.gradient().dataType(),
              type));
    }
    List<INDArray> held = new ArrayList<>();
    INDArray input =
        borrow(
            LongStream.concat(LongStream.of(batch.count()), Arrays.stream(shape)).toArray(), held);
    fill.accept(Nd4jTensors.wrap(input));
    Trip trip = new Trip(batch, training, input);
    trip.held.addAll(held);
    return trip;
  }

  private static INDArray rows(INDArray batch, MicroBatch range) {
    INDArrayIndex[] indexes = new INDArrayIndex[batch.rank()];
    Arrays.setAll(indexes, i -> NDArrayIndex.all());
    indexes[0] = NDArrayIndex.interval(range.from(), range.to());
    return batch.get(indexes);
  }

  /** Takes an array from the pool, in C order so that each example is contiguous. Adds its memory to {@code borrowed}, for the caller to return. */
  private INDArray borrow(long[] shape, List<INDArray> held) {
    long length = Arrays.stream(shape).reduce(1, Math::multiplyExact);
    try (MemoryWorkspace outside = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
      INDArray flat = spare.poll();
      if (flat == null || flat.length() < length) {
        flat = Nd4j.createUninitialized(sum.dataType(), length);
      }
      held.add(flat);
      return Parameter.range(flat, 0, length).reshape('c', shape);
    }
  }

  @Override
  public void update(int examples) {
    SynchronousReplica twins = requireNonNull(replica);
    learner.flatGradient().assign(sum).divi(examples);
    // Regularization and constraints allocate arrays as large as the weights, so run them in the
    // workspace, which reuses that memory.
    layers.within(
        () -> {
          twins.batch(examples);
          learner.applyUpdate();
          return twins;
        });
    learner.setCounts(new Learner.Counts(twins.step(), learner.counts().epoch()));
  }

  @Override
  public void endEpoch() {
    requireNonNull(replica).endEpoch();
    learner.setCounts(new Learner.Counts(learner.counts().step(), learner.counts().epoch() + 1));
  }

  @Override
  public void assemble(ObjIntConsumer<Tensor> share) {
    for (int stage = 0; stage < split.stages(); stage++) {
      share.accept(Nd4jTensors.wrap(split.weights(stage)), stage);
    }
    assembledStep = learner.counts().step();
    new Network.Stack(whole).setCounts(part.getIterationCount(), part.getEpochCount());
  }

  @Override
  public boolean needsAssembly() {
    return assembledStep != learner.counts().step() && place.stages() > 1;
  }

  /** Does nothing. The user has no access to the stage's network, so no hook can be dropped. */
  @Override
  public void restore() {}

  @Override
  public void remove() {
    if (needsAssembly()) {
      LOG.warn(
          "The pipeline has failed, so only the layers of {} are trained in this worker's network;"
              + " resume from a checkpoint",
          place);
    }
    if (learner.counts().step() != firstStep) {
      Network network = new Network.Stack(whole);
      network.setCounts(part.getIterationCount(), part.getEpochCount());
      // The updater's state dates from before the pipeline's steps.
      network.setUpdater(null);
    }
  }

  @Override
  public void close() {
    layers.close();
    spare.clear();
  }

  /** The forward and backward pass of one micro-batch. */
  private final class Trip implements Pass<INDArray> {
    private final MicroBatch batch;
    private final boolean training;
    private final INDArray input;
    private final long seed;
    private final List<INDArray> held = new ArrayList<>();
    private long[] outputShape = {};
    private double outputNorm;
    private @Nullable INDArray inputGradient;

    Trip(MicroBatch batch, boolean training, INDArray input) {
      this.batch = batch;
      this.training = training;
      this.input = input;
      long mixed = whole.conf().getSeed();
      for (long next : new long[] {part.getIterationCount(), place.replica(), batch.index()}) {
        mixed = new SplittableRandom(mixed + next).nextLong();
      }
      seed = mixed;
    }

    @Override
    public Activations forward() {
      INDArray output =
          layers.within(
              () -> {
                INDArray out = layers.forward(input, training, seed, false);
                if (out.size(0) != batch.count()) {
                  throw new IllegalArgumentException(
                      String.format(
                          Locale.ROOT,
                          "%s turns %d examples into %s, which has no row for each; cut the network"
                              + " before its time steps are flattened, or after they are restored",
                          place,
                          batch.count(),
                          Arrays.toString(out.shape())));
                }
                outputNorm = out.norm1Number().doubleValue();
                return borrow(out.shape(), held).assign(out);
              });
      outputShape = output.shape();
      return new Activations(
          Arrays.copyOfRange(outputShape, 1, outputShape.length), Nd4jTensors.wrap(output));
    }

    @Override
    public void backward(Consumer<Tensor> fill) {
      spare.push(held.remove(held.size() - 1));
      INDArray gradient = borrow(outputShape, held);
      layers.within(
          () -> {
            // The recomputation needs no gradient, so it overlaps with the gradient's transfer.
            double norm = layers.forward(input, true, seed, false).norm1Number().doubleValue();
            if (Math.abs(norm - outputNorm) > REPEAT_TOLERANCE * outputNorm) {
              throw new IllegalStateException(
                  place
                      + " gave other activations when it ran a micro-batch again; move layers that"
                      + " keep state, or draw random numbers from elsewhere than Nd4j.getRandom()"
                      + " as cuDNN's dropout does, to the last stage");
            }
            fill.accept(Nd4jTensors.wrap(gradient));
            return descend(gradient);
          });
    }

    @Override
    public double finish(INDArray labels) {
      double loss =
          layers.within(
              () -> {
                layers.forward(input, training, seed, true);
                layers.setLabels(rows(labels, batch));
                if (training) {
                  descend(null);
                }
                return layers.loss(training);
              });
      return part.conf().isMiniBatch() ? loss * batch.share() : loss;
    }

    private INDArray descend(@Nullable INDArray gradient) {
      INDArray below = layers.backward(gradient, batch.count());
      if (!place.isFirst()) {
        INDArray out = borrow(input.shape(), held);
        inputGradient = below == null ? out.assign(0) : out.assign(below);
      }
      for (Parameter parameter : learner.rule().parameters()) {
        if (!parameter.isSummed()) {
          // A statistic's change is already a mean, so weight it by the number of examples.
          parameter.state().getGradView().muli(batch.count());
        }
      }
      return sum.addi(learner.flatGradient());
    }

    @Override
    public Tensor inputGradient() {
      return Nd4jTensors.wrap(requireNonNull(inputGradient));
    }

    @Override
    public void close() {
      spare.addAll(held);
      held.clear();
    }
  }
}
