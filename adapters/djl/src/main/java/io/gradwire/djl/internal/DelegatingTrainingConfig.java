package io.gradwire.djl.internal;

import ai.djl.Device;
import ai.djl.nn.Parameter;
import ai.djl.training.TrainingConfig;
import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.util.PairList;
import java.util.AbstractList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.function.Predicate;

/** Delegates to a user's training configuration for everything but the list of listeners. */
public final class DelegatingTrainingConfig implements TrainingConfig {
  private final TrainingConfig config;
  private final List<TrainingListener> listeners;

  DelegatingTrainingConfig(TrainingConfig config, List<TrainingListener> listeners) {
    this.config = config;
    this.listeners = listeners;
  }

  /**
   * Returns a configuration with {@code first} before the user's listeners. The list is a live
   * view, because DJL lets the user add listeners later.
   */
  public static TrainingConfig withFirstListener(TrainingListener first, TrainingConfig config) {
    List<TrainingListener> userListeners = config.getTrainingListeners();
    return new DelegatingTrainingConfig(
        config,
        new AbstractList<>() {
          @Override
          public TrainingListener get(int index) {
            return index == 0 ? first : userListeners.get(index - 1);
          }

          @Override
          public int size() {
            return 1 + userListeners.size();
          }
        });
  }

  @Override
  public List<TrainingListener> getTrainingListeners() {
    return listeners;
  }

  @Override
  public Device[] getDevices() {
    return config.getDevices();
  }

  @Override
  public PairList<Initializer, Predicate<Parameter>> getInitializers() {
    return config.getInitializers();
  }

  @Override
  public Optimizer getOptimizer() {
    return config.getOptimizer();
  }

  @Override
  public Loss getLossFunction() {
    return config.getLossFunction();
  }

  @Override
  public ExecutorService getExecutorService() {
    return config.getExecutorService();
  }

  @Override
  public List<Evaluator> getEvaluators() {
    return config.getEvaluators();
  }
}
