package io.gradwire.dl4j.internal;

import java.util.List;
import java.util.SplittableRandom;
import java.util.function.Supplier;
import org.deeplearning4j.nn.api.Layer;
import org.deeplearning4j.nn.api.layers.IOutputLayer;
import org.deeplearning4j.nn.conf.InputPreProcessor;
import org.deeplearning4j.nn.layers.FrozenLayer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.workspace.ArrayType;
import org.deeplearning4j.nn.workspace.LayerWorkspaceMgr;
import org.jspecify.annotations.Nullable;
import org.nd4j.linalg.api.memory.MemoryWorkspace;
import org.nd4j.linalg.api.memory.conf.WorkspaceConfiguration;
import org.nd4j.linalg.api.memory.enums.AllocationPolicy;
import org.nd4j.linalg.api.memory.enums.LearningPolicy;
import org.nd4j.linalg.api.memory.enums.SpillPolicy;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.api.rng.Random;
import org.nd4j.linalg.factory.Nd4j;

/**
 * Runs the layers of a {@link Dl4jStage} forward and backward. The network's own methods cannot
 * both start a backward pass from a given gradient and reuse their memory, and cannot repeat their
 * random numbers.
 */
@SuppressWarnings("try") // A workspace takes effect by being open.
final class Dl4jLayerRunner implements AutoCloseable {
  private static final String PASS_WORKSPACE = "GRADWIRE_PASS";
  private static final String LAYER_WORKSPACE = "GRADWIRE_LAYER";
  private static final String RNN_LOOP_WORKSPACE = "GRADWIRE_LOOP";
  private static final WorkspaceConfiguration GROWING_WORKSPACE =
      WorkspaceConfiguration.builder()
          .initialSize(0)
          .overallocationLimit(0.05)
          .policyAllocation(AllocationPolicy.OVERALLOCATE)
          .policyLearning(LearningPolicy.FIRST_LOOP)
          .policySpill(SpillPolicy.REALLOCATE)
          .build();

  private final MultiLayerNetwork stageNetwork;
  private final Layer[] layers;
  private final int firstLayer;
  private final LayerWorkspaceMgr workspaces =
      LayerWorkspaceMgr.builder()
          .defaultNoWorkspace()
          .with(ArrayType.INPUT, PASS_WORKSPACE, GROWING_WORKSPACE)
          .with(ArrayType.ACTIVATIONS, PASS_WORKSPACE, GROWING_WORKSPACE)
          .with(ArrayType.ACTIVATION_GRAD, PASS_WORKSPACE, GROWING_WORKSPACE)
          .with(ArrayType.FF_WORKING_MEM, LAYER_WORKSPACE, GROWING_WORKSPACE)
          .with(ArrayType.BP_WORKING_MEM, LAYER_WORKSPACE, GROWING_WORKSPACE)
          .with(ArrayType.RNN_FF_LOOP_WORKING_MEM, RNN_LOOP_WORKSPACE, GROWING_WORKSPACE)
          .with(ArrayType.RNN_BP_LOOP_WORKING_MEM, RNN_LOOP_WORKSPACE, GROWING_WORKSPACE)
          .build();

  Dl4jLayerRunner(MultiLayerNetwork stageNetwork, int firstLayer) {
    this.stageNetwork = stageNetwork;
    this.firstLayer = firstLayer;
    layers = stageNetwork.getLayers();
    workspaces.setHelperWorkspacePointers(stageNetwork.getHelperWorkspaces());
  }

  /**
   * Runs {@code work} in a workspace, whose arrays are valid until the work returns. It then
   * restores the thread's random state, because the user's random numbers may have to be the same
   * on all stages.
   */
  <R> R runInWorkspace(Supplier<R> work) {
    Random random = Nd4j.getRandom();
    long root = random.rootState();
    long node = random.nodeState();
    try (MemoryWorkspace pass = workspaces.notifyScopeEntered(ArrayType.ACTIVATIONS)) {
      return work.get();
    } finally {
      random.setStates(root, node);
      for (Layer layer : layers) {
        layer.clear();
        layer.clearNoiseWeightParams();
      }
    }
  }

  /**
   * Runs the layers forward, and returns the last layer's activations.
   *
   * @param seed determines the dropout masks and weight noise, wherever the network is split
   * @param endsInLoss whether the last layer is the output layer, which is then only given its
   *     input
   */
  INDArray forward(INDArray input, boolean training, long seed, boolean endsInLoss) {
    int examples = (int) input.size(0);
    // Dropout may work in place, and the input is needed again.
    INDArray x = workspaces.dup(ArrayType.ACTIVATIONS, input, 'c');
    for (int i = 0; i < layers.length; i++) {
      try (MemoryWorkspace scratch = workspaces.notifyScopeEntered(ArrayType.FF_WORKING_MEM)) {
        Nd4j.getRandom().setSeed(new SplittableRandom(seed + firstLayer + i).nextLong() | 1);
        layers[i].setIterationCount(stageNetwork.getIterationCount());
        layers[i].setEpochCount(stageNetwork.getEpochCount());
        InputPreProcessor preProcessor =
            stageNetwork.getLayerWiseConfigurations().getInputPreProcess(i);
        x = preProcessor == null ? x : preProcessor.preProcess(x, examples, workspaces);
        if (endsInLoss && i == layers.length - 1) {
          layers[i].setInput(x, workspaces);
        } else {
          x = layers[i].activate(x, training, workspaces);
        }
      }
    }
    return x;
  }

  void setLabels(INDArray labels) {
    ((IOutputLayer) stageNetwork.getOutputLayer())
        .setLabels(workspaces.dup(ArrayType.ACTIVATIONS, labels, 'c'));
  }

  /** Returns the loss without the regularization terms, because a stage knows only its own. */
  double loss(boolean training) {
    try (MemoryWorkspace scratch = workspaces.notifyScopeEntered(ArrayType.FF_WORKING_MEM)) {
      return ((IOutputLayer) stageNetwork.getOutputLayer()).computeScore(0, training, workspaces);
    }
  }

  /**
   * Overwrites the network's gradient with the sum over the examples of the last forward pass.
   *
   * @param gradient the gradient of the activations, or null to start from the loss
   * @return the gradient of the input, or null if a layer does not propagate one
   */
  @Nullable INDArray backward(@Nullable INDArray gradient, int examples) {
    INDArray epsilon =
        gradient == null ? null : workspaces.dup(ArrayType.ACTIVATION_GRAD, gradient, 'c');
    for (int i = layers.length - 1; i >= 0; i--) {
      if (layers[i] instanceof FrozenLayer) {
        return null;
      }
      try (MemoryWorkspace scratch = workspaces.notifyScopeEntered(ArrayType.BP_WORKING_MEM)) {
        epsilon = layers[i].backpropGradient(epsilon, workspaces).getSecond();
        if (epsilon == null) {
          return null;
        }
        InputPreProcessor preProcessor =
            stageNetwork.getLayerWiseConfigurations().getInputPreProcess(i);
        epsilon =
            preProcessor == null ? epsilon : preProcessor.backprop(epsilon, examples, workspaces);
      }
    }
    return epsilon;
  }

  @Override
  public void close() {
    for (String name : List.of(PASS_WORKSPACE, LAYER_WORKSPACE, RNN_LOOP_WORKSPACE)) {
      if (Nd4j.getWorkspaceManager().checkIfWorkspaceExists(name)) {
        Nd4j.getWorkspaceManager()
            .destroyWorkspace(Nd4j.getWorkspaceManager().getWorkspaceForCurrentThread(name));
      }
    }
  }
}
