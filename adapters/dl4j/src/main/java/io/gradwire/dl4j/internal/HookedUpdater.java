package io.gradwire.dl4j.internal;

import java.util.List;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.api.Trainable;
import org.deeplearning4j.nn.gradient.Gradient;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.updater.BaseMultiLayerUpdater;
import org.deeplearning4j.nn.updater.MultiLayerUpdater;
import org.deeplearning4j.nn.updater.UpdaterBlock;
import org.deeplearning4j.nn.updater.graph.ComputationGraphUpdater;
import org.deeplearning4j.nn.workspace.LayerWorkspaceMgr;
import org.jspecify.annotations.Nullable;
import org.nd4j.linalg.api.ndarray.INDArray;

/** A DL4J updater that calls a hook in place of DL4J's update. */
interface HookedUpdater {
  /** Runs in place of DL4J's update. */
  interface Hook {
    void update(Gradient gradient, int batchSize, LayerWorkspaceMgr workspaces);
  }

  /** The layers that a stateless updater hides from DL4J, in order. Null for any other. */
  Trainable @Nullable [] hiddenLayers();

  /**
   * Creates an updater, without giving it to the model.
   *
   * @param stateless whether it reports no layers, so that DL4J allocates no state for a sharded
   *     model
   */
  static BaseMultiLayerUpdater<?> create(
      Model model, @Nullable INDArray state, boolean stateless, Hook hook) {
    // The classes are local because DL4J's constructors call getOrderedLayers. A captured variable
    // is set by then, and a field is not.
    class OfMultiLayer extends MultiLayerUpdater implements HookedUpdater {
      OfMultiLayer(MultiLayerNetwork network) {
        super(network, state);
      }

      @Override
      public Trainable @Nullable [] hiddenLayers() {
        return stateless ? super.getOrderedLayers() : null;
      }

      @Override
      protected Trainable[] getOrderedLayers() {
        return stateless ? new Trainable[0] : super.getOrderedLayers();
      }

      @Override
      public List<UpdaterBlock> getUpdaterBlocks() {
        requireBlocks(stateless);
        return super.getUpdaterBlocks();
      }

      @Override
      public synchronized void update(
          Gradient gradient,
          int iteration,
          int epoch,
          int batchSize,
          LayerWorkspaceMgr workspaces) {
        hook.update(gradient, batchSize, workspaces);
      }
    }

    class OfGraph extends ComputationGraphUpdater implements HookedUpdater {
      OfGraph(ComputationGraph network) {
        super(network, state);
      }

      @Override
      public Trainable @Nullable [] hiddenLayers() {
        return stateless ? super.getOrderedLayers() : null;
      }

      @Override
      protected Trainable[] getOrderedLayers() {
        return stateless ? new Trainable[0] : super.getOrderedLayers();
      }

      @Override
      public List<UpdaterBlock> getUpdaterBlocks() {
        requireBlocks(stateless);
        return super.getUpdaterBlocks();
      }

      @Override
      public synchronized void update(
          Gradient gradient,
          int iteration,
          int epoch,
          int batchSize,
          LayerWorkspaceMgr workspaces) {
        hook.update(gradient, batchSize, workspaces);
      }
    }

    return model instanceof ComputationGraph graph
        ? new OfGraph(graph)
        : new OfMultiLayer((MultiLayerNetwork) model);
  }

  /** Only {@code setLearningRate} asks a stateless updater for its blocks. */
  private static void requireBlocks(boolean stateless) {
    if (stateless) {
      throw new IllegalStateException(
          "setLearningRate rebuilds the whole updater state, which a sharded model lacks; use a"
              + " schedule, or setLrAndSchedule on a layer's IUpdater");
    }
  }
}
