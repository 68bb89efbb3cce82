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
import org.nd4j.linalg.api.ndarray.INDArray;

/**
 * Splits a network into pipeline stages. Each stage is a network of its own, which views a range of
 * the full network's weights.
 */
final class Dl4jStagePartitioner {
  private final MultiLayerNetwork fullNetwork;

  /** The index of each stage's first layer, followed by the number of layers. */
  private final int[] layerBounds;

  /** The offset of each stage's first weight, followed by the number of weights. */
  private final long[] weightBounds;

  Dl4jStagePartitioner(MultiLayerNetwork fullNetwork, int stages, int[] firstLayers) {
    this.fullNetwork = fullNetwork;
    requireTrainable(fullNetwork);
    if (firstLayers.length != stages - 1) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%d stages need the first layers of the %d after stage 0, but %s were given",
              stages,
              stages - 1,
              Arrays.toString(firstLayers)));
    }
    layerBounds = new int[stages + 1];
    System.arraycopy(firstLayers, 0, layerBounds, 1, firstLayers.length);
    layerBounds[stages] = fullNetwork.getnLayers();
    for (int stage = 0; stage < stages; stage++) {
      if (layerBounds[stage] >= layerBounds[stage + 1]) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "the stages cannot begin at the layers %s; give ascending numbers from 1 to %d",
                Arrays.toString(firstLayers),
                fullNetwork.getnLayers() - 1));
      }
    }
    weightBounds = new long[stages + 1];
    for (int stage = 0; stage < stages; stage++) {
      long length =
          IntStream.range(layerBounds[stage], layerBounds[stage + 1])
              .mapToObj(i -> fullNetwork.getLayerWiseConfigurations().getConf(i))
              .mapToLong(conf -> conf.getLayer().initializer().numParams(conf))
              .sum();
      if (length == 0) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "stage %d, from layer %d on, has no parameters; merge it with an adjacent stage",
                stage,
                layerBounds[stage]));
      }
      weightBounds[stage + 1] = weightBounds[stage] + length;
    }
  }

  private static void requireTrainable(MultiLayerNetwork fullNetwork) {
    Dl4jHooks.requireAttachable(new Dl4jModelFacade(fullNetwork));
    if (fullNetwork.getLayerWiseConfigurations().getBackpropType() == BackpropType.TruncatedBPTT) {
      throw new IllegalArgumentException(
          "truncated BPTT makes several updates a batch, which a pipeline cannot; use"
              + " BackpropType.Standard on shorter sequences");
    }
    if (!(fullNetwork.getOutputLayer() instanceof IOutputLayer)) {
      throw new IllegalArgumentException(
          "the last layer has no loss; end the network with an output or loss layer");
    }
  }

  int stages() {
    return layerBounds.length - 1;
  }

  int firstLayer(int stage) {
    return layerBounds[stage];
  }

  INDArray weights(int stage) {
    return Dl4jParameter.slice(
        fullNetwork.params(), weightBounds[stage], weightBounds[stage + 1] - weightBounds[stage]);
  }

  /** Builds a stage's network. A preprocessor belongs to the stage of the layer that it feeds. */
  MultiLayerNetwork buildStageNetwork(int stage) {
    MultiLayerConfiguration fullConfig = fullNetwork.getLayerWiseConfigurations();
    Map<Integer, InputPreProcessor> preProcessors = new HashMap<>();
    for (int i = layerBounds[stage]; i < layerBounds[stage + 1]; i++) {
      if (fullConfig.getInputPreProcess(i) != null) {
        preProcessors.put(i - layerBounds[stage], fullConfig.getInputPreProcess(i));
      }
    }
    MultiLayerConfiguration stageConfig = fullConfig.clone();
    stageConfig.setConfs(
        new ArrayList<>(fullConfig.getConfs().subList(layerBounds[stage], layerBounds[stage + 1])));
    stageConfig.setInputPreProcessors(preProcessors);
    MultiLayerNetwork stageNetwork = new MultiLayerNetwork(stageConfig);
    stageNetwork.init(weights(stage), false);
    // A layer's cache would hold the values of another micro-batch.
    Arrays.stream(stageNetwork.getLayers()).forEach(layer -> layer.setCacheMode(CacheMode.NONE));
    stageNetwork.initGradientsView();
    new Dl4jModelFacade(stageNetwork)
        .setCounts(fullConfig.getIterationCount(), fullConfig.getEpochCount());
    copyUpdaterState(stage, stageNetwork);
    return stageNetwork;
  }

  /**
   * Copies the full network's updater state into a stage's network. It copies parameter by
   * parameter, because a stage boundary may split an updater block.
   */
  private void copyUpdaterState(int stage, MultiLayerNetwork stageNetwork) {
    BaseMultiLayerUpdater<?> fullUpdater = new Dl4jModelFacade(fullNetwork).updater(false);
    if (fullUpdater == null || fullUpdater.getStateViewArray() == null) {
      return;
    }
    List<Dl4jParameter> sources =
        Dl4jParameter.listAll(fullUpdater).stream()
            .filter(parameter -> parameter.state().getParamOffsetStart() >= weightBounds[stage])
            .toList();
    List<Dl4jParameter> targets =
        Dl4jParameter.listAll(requireNonNull(new Dl4jModelFacade(stageNetwork).updater(true)));
    for (int i = 0; i < targets.size(); i++) {
      Dl4jParameter target = targets.get(i);
      for (int array = 0; array < target.updater().stateSize(1); array++) {
        target.updaterState(array).assign(sources.get(i).updaterState(array));
      }
    }
  }
}
