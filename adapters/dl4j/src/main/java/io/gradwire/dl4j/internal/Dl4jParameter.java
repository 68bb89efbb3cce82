package io.gradwire.dl4j.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Layout;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Stream;
import org.deeplearning4j.nn.api.Trainable;
import org.deeplearning4j.nn.api.TrainingConfig;
import org.deeplearning4j.nn.conf.layers.BaseLayer;
import org.deeplearning4j.nn.graph.vertex.GraphVertex;
import org.deeplearning4j.nn.graph.vertex.impl.FrozenVertex;
import org.deeplearning4j.nn.layers.FrozenLayer;
import org.deeplearning4j.nn.layers.FrozenLayerWithBackprop;
import org.deeplearning4j.nn.updater.BaseMultiLayerUpdater;
import org.deeplearning4j.nn.updater.UpdaterBlock;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.indexing.NDArrayIndex;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.config.NoOp;
import org.nd4j.linalg.learning.regularization.Regularization;

/** One parameter array of a DL4J model, with the updater block that it belongs to. */
record Dl4jParameter(UpdaterBlock block, UpdaterBlock.ParamState state) {
  /** Lists the parameters that are not empty, in the order of the flat arrays. */
  static List<Dl4jParameter> listAll(BaseMultiLayerUpdater<?> updater) {
    Trainable[] hidden = updater instanceof HookedUpdater hooked ? hooked.hiddenLayers() : null;
    if (hidden != null) {
      return listWithoutState(
          hidden, updater.getNetwork().params(), updater.getFlattenedGradientsView());
    }
    return updater.getUpdaterBlocks().stream()
        .flatMap(
            block ->
                block.getLayersAndVariablesInBlock().stream()
                    .map(state -> new Dl4jParameter(block, state)))
        .filter(parameter -> parameter.state.getGradView() != null)
        .toList();
  }

  private static List<Dl4jParameter> listWithoutState(
      Trainable[] layers, INDArray weights, INDArray gradient) {
    List<Dl4jParameter> parameters = new ArrayList<>();
    long offset = 0;
    for (Trainable layer : layers) {
      Map<String, INDArray> arrays = Objects.requireNonNullElse(layer.paramTable(false), Map.of());
      for (Map.Entry<String, INDArray> array : arrays.entrySet()) {
        long length = array.getValue().length();
        if (length > 0) {
          parameters.add(
              inOwnBlock(
                  layer,
                  array.getKey(),
                  slice(weights, offset, length),
                  slice(gradient, offset, length)));
        }
        offset += length;
      }
    }
    return parameters;
  }

  static INDArray slice(INDArray flat, long offset, long length) {
    return flat.reshape(flat.length()).get(NDArrayIndex.interval(offset, offset + length));
  }

  /** Wraps weights and their gradient in an updater block of their own, which has no state yet. */
  static Dl4jParameter inOwnBlock(
      Trainable layer, String name, INDArray weights, INDArray gradient) {
    int length = Math.toIntExact(weights.length());
    UpdaterBlock.ParamState state =
        new UpdaterBlock.ParamState(layer, name, 0, length, weights, gradient);
    UpdaterBlock block = new UpdaterBlock(0, length, 0, 0, List.of(state));
    block.setGradientView(gradient);
    return new Dl4jParameter(block, state);
  }

  static Layout layout(List<Dl4jParameter> parameters, boolean momentumInCompression) {
    Layout.Builder layout = Layout.builder();
    Set<String> names = new HashSet<>();
    for (Dl4jParameter parameter : parameters) {
      // The layers of a MultiLayerNetwork may share a name.
      String name = parameter.name();
      for (int suffix = 2; !names.add(name); suffix++) {
        name = parameter.name() + "#" + suffix;
      }
      INDArray array =
          requireNonNull(parameter.layer().paramTable(false).get(parameter.state.getParamName()));
      Layout.Kind kind = parameter.kind(momentumInCompression);
      // Dense and recurrent weights are in Fortran order, and convolution weights in C order.
      if (array.ordering() == 'f' && !array.isVectorOrScalar()) {
        layout.addColumnMajor(name, kind, array.shape());
      } else {
        layout.add(name, kind, array.shape());
      }
    }
    return layout.build();
  }

  Trainable layer() {
    return state.getLayer();
  }

  String name() {
    return layer().getConfig().getLayerName() + "." + state.getParamName();
  }

  INDArray weights() {
    return state.getParamView();
  }

  INDArray gradient() {
    return state.getGradView();
  }

  /** How many numbers the updater keeps for each weight. */
  int stateCount() {
    return isFrozen() ? 0 : (int) updater().stateSize(1);
  }

  /**
   * A view of one of those numbers for each weight. A block stores its state as one array: the
   * first number of all its weights, then the second, and so on.
   */
  INDArray updaterState(int index) {
    long blockLength = (long) block.getParamOffsetEnd() - block.getParamOffsetStart();
    long offset = (long) state.getParamOffsetStart() - block.getParamOffsetStart();
    return slice(block.getUpdaterView(), index * blockLength + offset, weights().length());
  }

  List<Regularization> penalties() {
    List<Regularization> all = layer().getConfig().getRegularizationByParam(state.getParamName());
    return all == null || isFrozen() ? List.of() : all;
  }

  IUpdater updater() {
    return layer().getConfig().getUpdaterByParam(state.getParamName());
  }

  double learningRate(int iteration, int epoch) {
    return updater().hasLearningRate() ? updater().getLearningRate(iteration, epoch) : 1;
  }

  /** Describes how the parameter trains, in text that is the same in every process. */
  Stream<String> describe() {
    TrainingConfig config = layer().getConfig();
    return Stream.of(
            " under " + updater(),
            " from the rate " + learningRate(0, 0),
            " with the penalties " + config.getRegularizationByParam(state.getParamName()),
            " with the normalization "
                + config.getGradientNormalization()
                + " at "
                + config.getGradientNormalizationThreshold(),
            " with the activation "
                + (config instanceof BaseLayer base ? base.getActivationFn() : "of its layer"))
        // A custom class may print its identity hash, which differs between processes.
        .map(line -> name() + line.replaceAll("(\\$\\$Lambda\\S*)?@\\p{XDigit}+", ""));
  }

  boolean isFrozen() {
    Object layer =
        layer() instanceof GraphVertex vertex && vertex.hasLayer() ? vertex.getLayer() : layer();
    return layer() instanceof FrozenVertex
        || layer instanceof FrozenLayer
        || layer instanceof FrozenLayerWithBackprop
        || block.skipDueToPretrainConfig(false);
  }

  /**
   * Whether the parameter's gradient is a sum over the batch, unlike that of batch norm statistics.
   */
  boolean isSummedOverBatch() {
    return !isFrozen() && layer().updaterDivideByMinibatch(state.getParamName());
  }

  /**
   * Whether an optimizer acts on the parameter. Otherwise DL4J subtracts its gradient unchanged.
   */
  boolean isOptimized() {
    return isSummedOverBatch() && !(updater() instanceof NoOp);
  }

  private Layout.Kind kind(boolean momentumInCompression) {
    if (isFrozen()) {
      return Layout.Kind.FROZEN;
    }
    return (momentumInCompression ? isOptimized() : isSummedOverBatch())
        ? Layout.Kind.COMPRESSED
        : Layout.Kind.STATISTIC;
  }
}
