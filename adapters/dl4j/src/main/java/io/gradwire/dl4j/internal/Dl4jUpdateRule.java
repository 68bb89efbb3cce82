package io.gradwire.dl4j.internal;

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
            .setGradientFor(parameter.state().getParamName(), parameter.state().getGradView());
      }
    }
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
    return found.keySet().stream().findAny().orElse(SgdMomentum.NONE);
  }

  /** Divides the gradients that are sums over a batch by {@code examples}. */
  void divide(double examples) {
    for (Dl4jParameter parameter : parameters) {
      if (parameter.isSummedOverBatch()) {
        parameter.state().getGradView().divi(examples);
      }
    }
  }

  void normalizeAndRegularize(int iteration, int epoch) {
    layerGradients.forEach((layer, gradient) -> updater.preApply(layer, gradient, iteration));
    applyL1L2(iteration, epoch);
  }

  void applyL1L2(int iteration, int epoch) {
    regularize(Regularization.ApplyStep.BEFORE_UPDATER, iteration, epoch);
  }

  @SuppressWarnings("ReferenceEquality") // A block's equals compares its arrays.
  void runUpdaters(int iteration, int epoch) {
    UpdaterBlock last = null;
    for (Dl4jParameter parameter : parameters) {
      UpdaterBlock block = parameter.block();
      if (block != last && !block.skipDueToPretrainConfig(false)) {
        INDArray gradient = block.getGradientView();
        block
            .getGradientUpdater()
            .applyUpdater(gradient.reshape(gradient.length()), iteration, epoch);
      }
      last = block;
    }
  }

  void multiplyByRates(int iteration, int epoch) {
    for (Dl4jParameter parameter : parameters) {
      if (parameter.isOptimized()) {
        parameter.state().getGradView().muli(parameter.learningRate(iteration, epoch));
      }
    }
  }

  void decayWeights(int iteration, int epoch) {
    regularize(Regularization.ApplyStep.POST_UPDATER, iteration, epoch);
  }

  private void regularize(Regularization.ApplyStep step, int iteration, int epoch) {
    for (Dl4jParameter parameter : parameters) {
      UpdaterBlock.ParamState state = parameter.state();
      List<Regularization> rules =
          parameter.layer().getConfig().getRegularizationByParam(state.getParamName());
      for (Regularization rule :
          rules == null || parameter.isFrozen() ? List.<Regularization>of() : rules) {
        if (rule.applyStep() == step) {
          rule.apply(
              state.getParamView(),
              state.getGradView(),
              parameter.learningRate(iteration, epoch),
              iteration,
              epoch);
        }
      }
    }
  }
}
