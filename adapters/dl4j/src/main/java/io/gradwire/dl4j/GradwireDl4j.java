package io.gradwire.dl4j;

import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.dl4j.internal.AssignedDataSetIterator;
import io.gradwire.dl4j.internal.Dl4jHooks;
import io.gradwire.dl4j.internal.Dl4jStage;
import io.gradwire.dl4j.internal.Dl4jTrainingLoop;
import io.gradwire.dl4j.internal.Nd4jTensors;
import io.gradwire.training.DataAssignment;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.TrainingOptions;
import io.gradwire.training.adapter.TrainingLoop;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Optional;
import java.util.function.Function;
import java.util.stream.LongStream;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.api.iterator.DataSetIterator;

/**
 * The entry point for training a {@code MultiLayerNetwork} or {@code ComputationGraph} on a group
 * of workers.
 *
 * <pre>{@code
 * GradwireDl4j.train(net, samples, TrainingOptions.of(folder).epochs(3));
 * }</pre>
 *
 * <p>To write the loop yourself, {@link #attach(Model, Communicator, String) attach} the model and
 * call its {@code fit}.
 */
public final class GradwireDl4j {
  private GradwireDl4j() {}

  /**
   * Trains a model on a data set that every worker holds, and exports it as {@code model.zip}. See
   * {@link TrainingLoop#run} for what it does, returns and throws.
   */
  public static Optional<Path> train(Model model, DataSet samples, TrainingOptions options) {
    return train(model, samples.numExamples(), rowsOf(samples), options);
  }

  /**
   * Like {@link #train(Model, DataSet, TrainingOptions)}, for a data set that is not in memory.
   *
   * @param loader returns the samples with the given indexes, which are below {@code size}
   */
  public static Optional<Path> train(
      Model model, long size, Function<long[], DataSet> loader, TrainingOptions options) {
    return new Dl4jTrainingLoop(model, loader).run(size, options);
  }

  /**
   * Returns the batches of {@link Replica#assignData} for {@code fit}, which then trains on the
   * rest of the running epoch. Do not wrap the iterator in one that prefetches.
   *
   * @throws IllegalArgumentException if the data set has another size than was assigned
   */
  public static DataSetIterator iterator(DataAssignment data, DataSet samples) {
    if (samples.numExamples() != data.size()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the data set has %d samples, but %d were assigned; pass its size to assignData",
              samples.numExamples(),
              data.size()));
    }
    return iterator(data, rowsOf(samples));
  }

  /** The same, with a function that returns the samples with the given indexes. */
  public static DataSetIterator iterator(DataAssignment data, Function<long[], DataSet> loader) {
    return new AssignedDataSetIterator(data, loader);
  }

  private static Function<long[], DataSet> rowsOf(DataSet samples) {
    return indexes -> samples.get(LongStream.of(indexes).mapToInt(Math::toIntExact).toArray());
  }

  /** Attaches a model with default options and a compression spec, such as {@code "dgc"}. */
  public static Replica attach(Model model, Communicator world, String spec) {
    return attach(model, world, ReplicaOptions.of(spec));
  }

  /** Attaches a model with default options and the given compression. */
  public static Replica attach(Model model, Communicator world, Compression compression) {
    return attach(model, world, ReplicaOptions.of(compression));
  }

  /**
   * Attaches a model to a group. Every rank must call it, and gets the leader's weights. Until the
   * returned replica is closed, {@code fit} trains the model together with the other ranks.
   *
   * @throws IllegalArgumentException if the model cannot train with these options, such as with
   *     {@code dgc} under Adam; the model is unchanged
   * @throws MismatchException if the ranks' models or options differ
   */
  public static Replica attach(Model model, Communicator world, ReplicaOptions options) {
    return Dl4jHooks.attach(model, world, options);
  }

  /**
   * Trains a network as a pipeline, of which this worker runs one stage. Every rank must call it
   * with the same network. The stage trains its own layers' weights in place; {@link Pipeline#sync}
   * and closing fetch the weights of the other stages.
   *
   * @param firstLayers the indexes of the layers at which stages 1, 2 and so on begin
   * @throws IllegalArgumentException on every rank, if the network cannot be split at these layers
   *     or trained with these options
   * @throws MismatchException if the ranks' networks or options differ
   */
  public static Pipeline<INDArray> pipeline(
      MultiLayerNetwork network, Communicator world, PipelineOptions options, int... firstLayers) {
    return Dl4jStage.open(network, world, options, firstLayers);
  }

  /**
   * Returns a view of an array's memory, in storage order, without a copy. The tensor keeps the
   * array from being garbage-collected; do not use it after closing the array or its workspace.
   * When ND4J runs on CUDA, the tensor views GPU memory, which needs gradwire-cuda-kernels on the
   * class path.
   *
   * @throws IllegalArgumentException if the array is not contiguous, or is not fp32, fp16 or bf16
   */
  public static Tensor tensor(INDArray array) {
    return Nd4jTensors.wrap(array);
  }
}
