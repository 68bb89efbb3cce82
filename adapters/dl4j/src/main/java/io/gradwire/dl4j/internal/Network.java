package io.gradwire.dl4j.internal;

import java.lang.reflect.Method;
import org.deeplearning4j.nn.api.Layer;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.gradient.Gradient;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.updater.BaseMultiLayerUpdater;
import org.deeplearning4j.nn.updater.MultiLayerUpdater;
import org.deeplearning4j.nn.updater.graph.ComputationGraphUpdater;
import org.deeplearning4j.nn.workspace.LayerWorkspaceMgr;
import org.deeplearning4j.util.NetworkUtils;
import org.jspecify.annotations.Nullable;
import org.nd4j.linalg.api.ndarray.INDArray;

/** What DL4J's two kinds of model both do, under different names. */
sealed interface Network {
  /** Runs in place of DL4J's updater. */
  interface UpdateHook {
    void update(Gradient gradient, int batchSize, LayerWorkspaceMgr workspaces);
  }

  static Network of(Model model) {
    if (model instanceof MultiLayerNetwork stack) {
      return new Stack(stack);
    }
    if (model instanceof ComputationGraph graph) {
      return new Graph(graph);
    }
    throw new IllegalArgumentException(
        "cannot attach a "
            + model.getClass().getSimpleName()
            + "; pass a MultiLayerNetwork or a ComputationGraph");
  }

  Model model();

  /** The DL4J class that holds the model's listeners. */
  Class<?> type();

  /** The model's updater, if it has one; {@code create} makes it have one. */
  @Nullable BaseMultiLayerUpdater<?> updater(boolean create);

  /** Gives the model a new updater on the given state: DL4J's own, or one that calls the hook. */
  BaseMultiLayerUpdater<?> install(@Nullable INDArray state, @Nullable UpdateHook hook);

  /** Makes a {@link StatelessUpdater}, without giving it to the model. */
  BaseMultiLayerUpdater<?> stateless(UpdateHook hook);

  /** Gives the model an updater, or none until DL4J needs one. */
  void setUpdater(@Nullable BaseMultiLayerUpdater<?> updater);

  void setCounts(int iteration, int epoch);

  Layer[] layers();

  /**
   * Does what {@code setLearningRate} ends with. Neighbours that train alike share a block of the
   * updater, so a change of their settings can reorder its state.
   */
  default void rebuildUpdater() {
    try {
      Method refresh = NetworkUtils.class.getDeclaredMethod("refreshUpdater", type());
      refresh.setAccessible(true);
      refresh.invoke(null, model());
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException("this version of DL4J is not supported; use 1.0.0-M2.1", e);
    }
  }

  /** A {@code MultiLayerNetwork}. */
  record Stack(MultiLayerNetwork model) implements Network {
    @Override
    public Class<?> type() {
      return MultiLayerNetwork.class;
    }

    @Override
    public Layer[] layers() {
      return model.getLayers();
    }

    @Override
    public @Nullable BaseMultiLayerUpdater<?> updater(boolean create) {
      return (BaseMultiLayerUpdater<?>) model.getUpdater(create);
    }

    @Override
    public BaseMultiLayerUpdater<?> install(@Nullable INDArray state, @Nullable UpdateHook hook) {
      MultiLayerUpdater updater =
          hook == null
              ? new MultiLayerUpdater(model, state)
              : new MultiLayerUpdater(model, state) {
                @Override
                public synchronized void update(
                    Gradient gradient,
                    int iteration,
                    int epoch,
                    int batchSize,
                    LayerWorkspaceMgr workspaces) {
                  hook.update(gradient, batchSize, workspaces);
                }
              };
      model.setUpdater(updater);
      return updater;
    }

    @Override
    public void setCounts(int iteration, int epoch) {
      model.setIterationCount(iteration);
      model.setEpochCount(epoch);
    }

    @Override
    public BaseMultiLayerUpdater<?> stateless(UpdateHook hook) {
      return new StatelessUpdater.OfStack(model, hook);
    }

    @Override
    public void setUpdater(@Nullable BaseMultiLayerUpdater<?> updater) {
      model.setUpdater(updater);
    }
  }

  /** A {@code ComputationGraph}. */
  record Graph(ComputationGraph model) implements Network {
    @Override
    public Class<?> type() {
      return ComputationGraph.class;
    }

    @Override
    public Layer[] layers() {
      return model.getLayers();
    }

    @Override
    public @Nullable BaseMultiLayerUpdater<?> updater(boolean create) {
      return model.getUpdater(create);
    }

    @Override
    public BaseMultiLayerUpdater<?> install(@Nullable INDArray state, @Nullable UpdateHook hook) {
      ComputationGraphUpdater updater =
          hook == null
              ? new ComputationGraphUpdater(model, state)
              : new ComputationGraphUpdater(model, state) {
                @Override
                public synchronized void update(
                    Gradient gradient,
                    int iteration,
                    int epoch,
                    int batchSize,
                    LayerWorkspaceMgr workspaces) {
                  hook.update(gradient, batchSize, workspaces);
                }
              };
      model.setUpdater(updater);
      return updater;
    }

    @Override
    public void setCounts(int iteration, int epoch) {
      model.getConfiguration().setIterationCount(iteration);
      model.getConfiguration().setEpochCount(epoch);
    }

    @Override
    public BaseMultiLayerUpdater<?> stateless(UpdateHook hook) {
      return new StatelessUpdater.OfGraph(model, hook);
    }

    @Override
    public void setUpdater(@Nullable BaseMultiLayerUpdater<?> updater) {
      model.setUpdater((ComputationGraphUpdater) updater);
    }
  }
}
