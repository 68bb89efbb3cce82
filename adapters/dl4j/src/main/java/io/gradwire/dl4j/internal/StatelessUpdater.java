package io.gradwire.dl4j.internal;

import java.util.List;
import org.deeplearning4j.nn.api.Trainable;
import org.deeplearning4j.nn.gradient.Gradient;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.updater.MultiLayerUpdater;
import org.deeplearning4j.nn.updater.UpdaterBlock;
import org.deeplearning4j.nn.updater.graph.ComputationGraphUpdater;
import org.deeplearning4j.nn.workspace.LayerWorkspaceMgr;

/**
 * The updater of a sharded model. It reports no layers to DL4J, so that DL4J allocates no updater
 * state.
 */
interface StatelessUpdater {
  /** The layers that an ordinary updater would have, in the order of the flat arrays. */
  Trainable[] layers();

  /** The error for a request for the updater's blocks, which only {@code setLearningRate} makes. */
  private static IllegalStateException blocksUnavailable() {
    return new IllegalStateException(
        "setLearningRate rebuilds the whole updater state, which a sharded model lacks; use a"
            + " schedule, or setLrAndSchedule on a layer's IUpdater");
  }

  /** For a {@code MultiLayerNetwork}. */
  final class OfMultiLayer extends MultiLayerUpdater implements StatelessUpdater {
    private final transient Dl4jModelFacade.UpdateHook hook;

    OfMultiLayer(MultiLayerNetwork model, Dl4jModelFacade.UpdateHook hook) {
      super(model);
      this.hook = hook;
    }

    @Override
    protected Trainable[] getOrderedLayers() {
      return new Trainable[0];
    }

    @Override
    public Trainable[] layers() {
      return super.getOrderedLayers();
    }

    @Override
    public List<UpdaterBlock> getUpdaterBlocks() {
      throw blocksUnavailable();
    }

    @Override
    public synchronized void update(
        Gradient gradient, int iteration, int epoch, int batchSize, LayerWorkspaceMgr workspaces) {
      hook.update(gradient, batchSize, workspaces);
    }
  }

  /** For a {@code ComputationGraph}. */
  final class OfGraph extends ComputationGraphUpdater implements StatelessUpdater {
    private final transient Dl4jModelFacade.UpdateHook hook;

    OfGraph(ComputationGraph model, Dl4jModelFacade.UpdateHook hook) {
      super(model);
      this.hook = hook;
    }

    @Override
    protected Trainable[] getOrderedLayers() {
      return new Trainable[0];
    }

    @Override
    public Trainable[] layers() {
      return super.getOrderedLayers();
    }

    @Override
    public List<UpdaterBlock> getUpdaterBlocks() {
      throw blocksUnavailable();
    }

    @Override
    public synchronized void update(
        Gradient gradient, int iteration, int epoch, int batchSize, LayerWorkspaceMgr workspaces) {
      hook.update(gradient, batchSize, workspaces);
    }
  }
}
