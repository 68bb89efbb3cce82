package io.gradwire.dl4j.internal;

import static java.util.Objects.requireNonNull;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.IntStream;
import org.deeplearning4j.nn.api.layers.IOutputLayer;
import org.deeplearning4j.nn.conf.BackpropType;
import org.deeplearning4j.nn.conf.CacheMode;
import org.deeplearning4j.nn.conf.InputPreProcessor;
import org.deeplearning4j.nn.conf.MultiLayerConfiguration;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.updater.BaseMultiLayerUpdater;
import org.deeplearning4j.nn.updater.UpdaterBlock;
import org.nd4j.linalg.api.ndarray.INDArray;

/** Splits a network into pipeline stages. Each stage is a network of its own, which views a range of the full network's weights. */
final class Split {
  private final MultiLayerNetwork whole;

  /** The index of each stage's first layer, followed by the number of layers. */
  private final int[] layers;

  /** The offset of each stage's first weight, followed by the number of weights. */
  private final long[] offsets;

  Split(MultiLayerNetwork whole, int stages, int[] firstLayers) {
    this.whole = whole;
    requireTrainable(whole);
    if (firstLayers.length != stages - 1) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%d stages need the first layers of the %d after stage 0, but %s were given",
              stages,
              stages - 1,
              Arrays.toString(firstLayers)));
    }
    layers = new int[stages + 1];
    System.arraycopy(firstLayers, 0, layers, 1, firstLayers.length);
    layers[stages] = whole.getnLayers();
    for (int stage = 0; stage < stages; stage++) {
      if (layers[stage] >= layers[stage + 1]) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "the stages cannot begin at the layers %s; give ascending numbers from 1 to %d",
                Arrays.toString(firstLayers),
                whole.getnLayers() - 1));
      }
    }
    offsets = new long[stages + 1];
    for (int stage = 0; stage < stages; stage++) {
      long length =
          IntStream.range(layers[stage], layers[stage + 1])
              .mapToObj(i -> whole.getLayerWiseConfigurations().getConf(i))
              .mapToLong(conf -> conf.getLayer().initializer().numParams(conf))
              .sum();
      if (length == 0) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "stage %d, from layer %d on, has no parameters; merge it with an adjacent stage",
                stage,
                layers[stage]));
      }
      offsets[stage + 1] = offsets[stage] + length;
    }
  }

  private static void requireTrainable(MultiLayerNetwork whole) {
    Attachment.requireAttachable(Network.of(whole));
    if (whole.getLayerWiseConfigurations().getBackpropType() == BackpropType.TruncatedBPTT) {
      throw new IllegalArgumentException(
          "truncated BPTT makes several updates a batch, which a pipeline cannot; use"
              + " BackpropType.Standard on shorter sequences");
    }
    if (!(whole.getOutputLayer() instanceof IOutputLayer)) {
      throw new IllegalArgumentException(
          "the last layer has no loss; end the network with an output or loss layer");
    }
  }

  int stages() {
    return layers.length - 1;
  }

  int firstLayer(int stage) {
    return layers[stage];
  }

  INDArray weights(int stage) {
    return Parameter.range(whole.params(), offsets[stage], offsets[stage + 1] - offsets[stage]);
  }

  /** Builds a stage's network. A preprocessor belongs to the stage of the layer that it feeds. */
  MultiLayerNetwork part(int stage) {
    MultiLayerConfiguration all = whole.getLayerWiseConfigurations();
    Map<Integer, InputPreProcessor> preProcessors = new HashMap<>();
    for (int i = layers[stage]; i < layers[stage + 1]; i++) {
      if (all.getInputPreProcess(i) != null) {
        preProcessors.put(i - layers[stage], all.getInputPreProcess(i));
      }
    }
    MultiLayerConfiguration own = all.clone();
    own.setConfs(new ArrayList<>(all.getConfs().subList(layers[stage], layers[stage + 1])));
    own.setInputPreProcessors(preProcessors);
    MultiLayerNetwork part = new MultiLayerNetwork(own);
    part.init(weights(stage), false);
    // A layer's cache would hold the values of another micro-batch.
    Arrays.stream(part.getLayers()).forEach(layer -> layer.setCacheMode(CacheMode.NONE));
    part.initGradientsView();
    new Network.Stack(part).setCounts(all.getIterationCount(), all.getEpochCount());
    inheritState(stage, part);
    return part;
  }

  /** Copies the full network's updater state into a stage's network. It copies parameter by parameter, because a stage boundary may split an updater block. A block's state is several arrays of the block's length, concatenated. */
  private void inheritState(int stage, MultiLayerNetwork part) {
    BaseMultiLayerUpdater<?> earlier = new Network.Stack(whole).updater(false);
    if (earlier == null || earlier.getStateViewArray() == null) {
      return;
    }
    List<Parameter> theirs =
        Parameter.of(earlier).stream()
            .filter(parameter -> parameter.state().getParamOffsetStart() >= offsets[stage])
            .toList();
    List<Parameter> ours = Parameter.of(requireNonNull(new Network.Stack(part).updater(true)));
    for (int i = 0; i < ours.size(); i++) {
      Parameter own = ours.get(i);
      for (int array = 0; array < own.updater().stateSize(1); array++) {
        stateOf(own, array).assign(stateOf(theirs.get(i), array));
      }
    }
  }

  private static INDArray stateOf(Parameter parameter, int array) {
    UpdaterBlock block = parameter.block();
    UpdaterBlock.ParamState state = parameter.state();
    long blockLength = (long) block.getParamOffsetEnd() - block.getParamOffsetStart();
    return Parameter.range(
        block.getUpdaterView(),
        array * blockLength + state.getParamOffsetStart() - block.getParamOffsetStart(),
        state.getParamView().length());
  }
}
