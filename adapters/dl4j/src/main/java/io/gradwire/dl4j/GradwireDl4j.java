package io.gradwire.dl4j;

import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.dl4j.internal.Attachment;
import io.gradwire.dl4j.internal.Dl4jStage;
import io.gradwire.dl4j.internal.Nd4jTensors;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.linalg.api.ndarray.INDArray;

/**
 * Makes a {@code MultiLayerNetwork} or {@code ComputationGraph} train with a group.
 *
 * <pre>{@code
 * try (Communicator world = Communicator.fromEnvironment();
 *     Replica replica = GradwireDl4j.attach(net, world, "dgc")) {
 *   net.fit(myShard);
 * }
 * }</pre>
 */
public final class GradwireDl4j {
  private GradwireDl4j() {}

  /** Attaches with a compression spec. */
  public static Replica attach(Model model, Communicator world, String spec) {
    return attach(model, world, ReplicaOptions.of(spec));
  }

  /** Attaches with a compression. */
  public static Replica attach(Model model, Communicator world, Compression compression) {
    return attach(model, world, ReplicaOptions.of(compression));
  }

  /**
   * Gives every rank the leader's weights, and from then on makes each {@code fit} a step of the
   * whole group. Every rank must call it.
   *
   * @throws IllegalArgumentException if the model cannot train this way, such as with {@code dgc}
   *     under Adam; the model is unchanged
   * @throws MismatchException if the ranks' models or options differ
   */
  public static Replica attach(Model model, Communicator world, ReplicaOptions options) {
    return Attachment.attach(model, world, options);
  }

  /**
   * Trains a network as a pipeline, of which this worker runs one stage. Every rank must call it,
   * with the same network. The stage trains its layers' weights in place, and {@link Pipeline#sync}
   * or closing brings in those of the other stages.
   *
   * @param firstLayers the layers at which stages 1, 2 and so on begin
   * @throws IllegalArgumentException on every rank, if the network cannot be cut or trained this
   *     way
   * @throws MismatchException if the ranks' networks or options differ
   */
  public static Pipeline<INDArray> pipeline(
      MultiLayerNetwork whole, Communicator world, PipelineOptions options, int... firstLayers) {
    return Dl4jStage.open(whole, world, options, firstLayers);
  }

  /**
   * Views an array's memory, in the order in which it is stored, without a copy. The tensor keeps
   * the array from being collected; do not use it after closing the array or its workspace. When
   * ND4J runs on CUDA it views the GPU's memory, which takes gradwire-cuda-kernels on the class
   * path.
   *
   * @throws IllegalArgumentException if the array has gaps, or is not of fp32, fp16 or bf16
   */
  public static Tensor tensor(INDArray array) {
    return Nd4jTensors.wrap(array);
  }
}
