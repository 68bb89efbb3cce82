package io.gradwire.dl4j.internal;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.Collection;
import org.deeplearning4j.nn.api.Layer;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.updater.BaseMultiLayerUpdater;
import org.deeplearning4j.nn.updater.MultiLayerUpdater;
import org.deeplearning4j.nn.updater.graph.ComputationGraphUpdater;
import org.deeplearning4j.optimize.api.TrainingListener;
import org.deeplearning4j.util.NetworkUtils;
import org.jspecify.annotations.Nullable;
import org.nd4j.common.io.ReflectionUtils;
import org.nd4j.linalg.api.ndarray.INDArray;

/**
 * One interface to {@code MultiLayerNetwork} and {@code ComputationGraph}, which have the same
 * operations under different names, and to their private parts.
 */
record Dl4jModelFacade(Model model) {
  Dl4jModelFacade {
    if (!(model instanceof MultiLayerNetwork || model instanceof ComputationGraph)) {
      throw new IllegalArgumentException(
          "cannot attach a "
              + model.getClass().getSimpleName()
              + "; pass a MultiLayerNetwork or a ComputationGraph");
    }
  }

  private MultiLayerNetwork network() {
    return (MultiLayerNetwork) model;
  }

  private Class<?> modelClass() {
    return model instanceof ComputationGraph ? ComputationGraph.class : MultiLayerNetwork.class;
  }

  Layer[] layers() {
    return model instanceof ComputationGraph graph ? graph.getLayers() : network().getLayers();
  }

  /** The model's updater. If it has none, creates one if {@code create} is set, or returns null. */
  @Nullable BaseMultiLayerUpdater<?> updater(boolean create) {
    return model instanceof ComputationGraph graph
        ? graph.getUpdater(create)
        : (BaseMultiLayerUpdater<?>) network().getUpdater(create);
  }

  /** Sets the model's updater. After null, DL4J creates a new one when it needs one. */
  void setUpdater(@Nullable BaseMultiLayerUpdater<?> updater) {
    if (model instanceof ComputationGraph graph) {
      graph.setUpdater((ComputationGraphUpdater) updater);
    } else {
      network().setUpdater(updater);
    }
  }

  /** Creates DL4J's own updater with the given state, without giving it to the model. */
  BaseMultiLayerUpdater<?> newUpdater(@Nullable INDArray state) {
    return model instanceof ComputationGraph graph
        ? new ComputationGraphUpdater(graph, state)
        : new MultiLayerUpdater(network(), state);
  }

  void setCounts(int iteration, int epoch) {
    if (model instanceof ComputationGraph graph) {
      graph.getConfiguration().setIterationCount(iteration);
      graph.getConfiguration().setEpochCount(epoch);
    } else {
      network().setIterationCount(iteration);
      network().setEpochCount(epoch);
    }
  }

  /**
   * Rebuilds the updater as {@code setLearningRate} does. Adjacent parameters with equal settings
   * share an updater block, so a change of settings can reorder the updater's state.
   */
  void rebuildUpdater() {
    try {
      Method refresh = NetworkUtils.class.getDeclaredMethod("refreshUpdater", modelClass());
      refresh.setAccessible(true);
      refresh.invoke(null, model);
    } catch (ReflectiveOperationException e) {
      throw unsupportedVersion(e);
    }
  }

  /** The collection in the model's private field. */
  @SuppressWarnings("unchecked")
  Collection<TrainingListener> listeners() {
    return (Collection<TrainingListener>) ReflectionUtils.getField(listenersField(), model);
  }

  void replaceListeners(Collection<TrainingListener> listeners) {
    ReflectionUtils.setField(listenersField(), model, listeners);
    shareWithOptimizer(listeners);
  }

  /**
   * DL4J's optimizer keeps its own listener collection. A model that has no optimizer yet copies
   * its own when it creates one.
   */
  void shareWithOptimizer(Collection<TrainingListener> listeners) {
    if (updater(false) != null) {
      model.getOptimizer().setListeners(listeners);
    }
  }

  private Field listenersField() {
    try {
      Field field = modelClass().getDeclaredField("trainingListeners");
      field.setAccessible(true);
      return field;
    } catch (NoSuchFieldException e) {
      throw unsupportedVersion(e);
    }
  }

  private static IllegalStateException unsupportedVersion(ReflectiveOperationException cause) {
    return new IllegalStateException(
        "this version of DL4J is not supported; use 1.0.0-M2.1", cause);
  }
}
