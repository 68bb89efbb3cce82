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

/**
 * One interface to {@code MultiLayerNetwork} and {@code ComputationGraph}, which have the same
 * operations under different names.
 */
sealed interface Dl4jModelFacade {
  /** Runs in place of DL4J's updater. */
  interface UpdateHook {
    void update(Gradient gradient, int batchSize, LayerWorkspaceMgr workspaces);
  }

  static Dl4jModelFacade of(Model model) {
    if (model instanceof MultiLayerNetwork multiLayer) {
      return new MultiLayer(multiLayer);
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
  Class<?> modelClass();

  /**
   * Returns the model's updater. If it has none, creates one if {@code create} is set, and returns
   * null otherwise.
   */
  @Nullable BaseMultiLayerUpdater<?> updater(boolean create);

  /**
   * Gives the model a new updater with the given state. The updater calls {@code hook}, or is
   * DL4J's own if that is null.
   */
  BaseMultiLayerUpdater<?> installUpdater(@Nullable INDArray state, @Nullable UpdateHook hook);

  /** Creates a {@link StatelessUpdater}, without giving it to the model. */
  BaseMultiLayerUpdater<?> newStatelessUpdater(UpdateHook hook);

  /** Sets the model's updater. After null, DL4J creates a new one when it needs one. */
  void setUpdater(@Nullable BaseMultiLayerUpdater<?> updater);

  void setCounts(int iteration, int epoch);

  Layer[] layers();

  /**
   * Rebuilds the updater as {@code setLearningRate} does. Adjacent parameters with equal settings
   * share an updater block, so a change of settings can reorder the updater's state.
   */
  default void rebuildUpdater() {
    try {
      Method refresh = NetworkUtils.class.getDeclaredMethod("refreshUpdater", modelClass());
      refresh.setAccessible(true);
      refresh.invoke(null, model());
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException("this version of DL4J is not supported; use 1.0.0-M2.1", e);
    }
  }

  /** The facade of a {@code MultiLayerNetwork}. */
  record MultiLayer(MultiLayerNetwork model) implements Dl4jModelFacade {
    @Override
    public Class<?> modelClass() {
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
    public BaseMultiLayerUpdater<?> installUpdater(
        @Nullable INDArray state, @Nullable UpdateHook hook) {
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
    public BaseMultiLayerUpdater<?> newStatelessUpdater(UpdateHook hook) {
      return new StatelessUpdater.OfMultiLayer(model, hook);
    }

    @Override
    public void setUpdater(@Nullable BaseMultiLayerUpdater<?> updater) {
      model.setUpdater(updater);
    }
  }

  /** The facade of a {@code ComputationGraph}. */
  record Graph(ComputationGraph model) implements Dl4jModelFacade {
    @Override
    public Class<?> modelClass() {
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
    public BaseMultiLayerUpdater<?> installUpdater(
        @Nullable INDArray state, @Nullable UpdateHook hook) {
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
    public BaseMultiLayerUpdater<?> newStatelessUpdater(UpdateHook hook) {
      return new StatelessUpdater.OfGraph(model, hook);
    }

    @Override
    public void setUpdater(@Nullable BaseMultiLayerUpdater<?> updater) {
      model.setUpdater((ComputationGraphUpdater) updater);
    }
  }
}
