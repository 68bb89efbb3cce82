package io.gradwire.dl4j.internal;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.training.adapter.SgdMomentum;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.deeplearning4j.nn.api.Trainable;
import org.deeplearning4j.nn.gradient.DefaultGradient;
import org.deeplearning4j.nn.gradient.Gradient;
import org.deeplearning4j.nn.updater.BaseMultiLayerUpdater;
import org.deeplearning4j.nn.updater.UpdaterBlock;
import org.deeplearning4j.optimize.solvers.BaseOptimizer;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.learning.config.Sgd;
import org.nd4j.linalg.learning.regularization.Regularization;

/**
 * The phases of DL4J's update as separate methods, so that the reduction can run between them. They
 * use the model's own updaters and settings, and change no setting.
 *
 * <pre>
 * DL4J:     divide, normalize, L1/L2,         updater, weight decay
 * gradwire: divide, REDUCE, normalize, L1/L2, updater, weight decay
 * dgc:      divide, normalize, L1/L2, REDUCE, rate,    weight decay
 * </pre>
 */
final class Dl4jUpdateRule {
  private final BaseMultiLayerUpdater<?> updater;
  private final List<Dl4jParameter> parameters;
  private final IdentityHashMap<Trainable, Gradient> layerGradients = new IdentityHashMap<>();

  Dl4jUpdateRule(BaseMultiLayerUpdater<?> updater) {
    this(updater, Dl4jParameter.listAll(updater));
  }

  /**
   * Creates a rule for the given parameters, which may be shards. Every phase but the normalization
   * works on shards unchanged.
   */
  Dl4jUpdateRule(BaseMultiLayerUpdater<?> updater, List<Dl4jParameter> parameters) {
    this.updater = updater;
    this.parameters = parameters;
    for (Dl4jParameter parameter : parameters) {
      if (!parameter.isFrozen()) {
        layerGradients
            .computeIfAbsent(parameter.layer(), layer -> new DefaultGradient())
            .setGradientFor(parameter.state().getParamName(), parameter.gradient());
      }
    }
  }

  BaseMultiLayerUpdater<?> updater() {
    return updater;
  }

  int iteration() {
    return BaseOptimizer.getIterationCount(updater.getNetwork());
  }

  int epoch() {
    return BaseOptimizer.getEpochCount(updater.getNetwork());
  }

  private boolean isMiniBatch() {
    return updater.getNetwork().conf().isMiniBatch();
  }

  List<Dl4jParameter> parameters() {
    return parameters;
  }

  /**
   * Returns the momentum that all optimized parameters share, and throws if the compression cannot
   * take it over.
   */
  SgdMomentum momentumFor(Compression compression) {
    Map<SgdMomentum, String> found = new LinkedHashMap<>();
    for (Dl4jParameter parameter : parameters) {
      IUpdater config = parameter.updater();
      if (!parameter.isOptimized()) {
        continue;
      }
      if (config instanceof Nesterovs nesterovs && nesterovs.getMomentumISchedule() == null) {
        found.putIfAbsent(SgdMomentum.of(nesterovs.getMomentum(), true), parameter.name());
      } else if (config instanceof Sgd) {
        found.putIfAbsent(SgdMomentum.NONE, parameter.name());
      } else {
        String updaterName =
            config instanceof Nesterovs ? "a momentum schedule" : config.getClass().getSimpleName();
        throw SgdMomentum.unsupportedOptimizer(
            compression, parameter.name() + " trains with " + updaterName);
      }
    }
    if (found.size() > 1) {
      throw SgdMomentum.unsupportedOptimizer(
          compression, String.join(" and ", found.values()) + " have different momenta");
    }
    if (!isMiniBatch()) {
      throw SgdMomentum.unsupportedOptimizer(
          compression, "miniBatch(false) makes the step depend on the others' batches");
    }
    return found.keySet().stream().findAny().orElse(SgdMomentum.NONE);
  }

  /** Divides the gradients that are sums over a batch by {@code examples}. */
  void divide(double examples) {
    for (Dl4jParameter parameter : parameters) {
      if (parameter.isSummedOverBatch()) {
        parameter.gradient().divi(examples);
      }
    }
  }

  /** Turns the reduced gradient into the update. */
  void computeUpdate(Round round, Runnable normalization) {
    if (!isMiniBatch()) {
      // With miniBatch(false), the step uses the sum over all examples and not the mean.
      divide(1 / round.totalWeight());
    }
    normalization.run();
    regularize(Regularization.ApplyStep.BEFORE_UPDATER);
    runUpdaters();
    regularize(Regularization.ApplyStep.POST_UPDATER);
  }

  /** The phases before a reduction that applies the momentum. */
  void prepareForMomentum() {
    normalize();
    regularize(Regularization.ApplyStep.BEFORE_UPDATER);
  }

  /** The phases after a reduction that has applied the momentum. */
  void finishAfterMomentum() {
    for (Dl4jParameter parameter : parameters) {
      if (parameter.isOptimized()) {
        parameter.gradient().muli(parameter.learningRate(iteration(), epoch()));
      }
    }
    regularize(Regularization.ApplyStep.POST_UPDATER);
  }

  /** DL4J's own gradient normalization, which needs whole parameters. */
  void normalize() {
    layerGradients.forEach((layer, gradient) -> updater.preApply(layer, gradient, iteration()));
  }

  @SuppressWarnings("ReferenceEquality") // A block's equals compares its arrays.
  private void runUpdaters() {
    UpdaterBlock last = null;
    for (Dl4jParameter parameter : parameters) {
      UpdaterBlock block = parameter.block();
      if (block != last && !block.skipDueToPretrainConfig(false)) {
        INDArray gradient = block.getGradientView();
        block
            .getGradientUpdater()
            .applyUpdater(gradient.reshape(gradient.length()), iteration(), epoch());
      }
      last = block;
    }
  }

  private void regularize(Regularization.ApplyStep step) {
    int iteration = iteration();
    int epoch = epoch();
    for (Dl4jParameter parameter : parameters) {
      for (Regularization penalty : parameter.penalties()) {
        if (penalty.applyStep() == step) {
          double rate = parameter.learningRate(iteration, epoch);
          penalty.apply(parameter.weights(), parameter.gradient(), rate, iteration, epoch);
        }
      }
    }
  }
}
