package io.gradwire.dl4j.internal;

import java.util.List;
import java.util.Set;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.layers.Layer;
import org.deeplearning4j.optimize.stepfunctions.NegativeDefaultStepFunction;
import org.deeplearning4j.optimize.stepfunctions.NegativeGradientStepFunction;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.GradientUpdater;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.regularization.L1Regularization;
import org.nd4j.linalg.learning.regularization.L2Regularization;
import org.nd4j.linalg.learning.regularization.Regularization;
import org.nd4j.linalg.learning.regularization.WeightDecay;

/**
 * Rejects models that cannot be sharded, because their update needs more of a parameter than one
 * worker's shard.
 */
final class Dl4jShardingChecks {
  private static final Set<Class<?>> ELEMENT_WISE_REGULARIZERS =
      Set.of(L1Regularization.class, L2Regularization.class, WeightDecay.class);
  private static final int PROBE_LENGTH = 8;
  private static final int PROBE_STEPS = 3;

  private Dl4jShardingChecks() {}

  static void requireShardable(Model model, List<Dl4jParameter> parameters) {
    if (model.params().dataType() != DataType.FLOAT) {
      throw cannotShard("it is " + model.params().dataType(), "convert it to FLOAT");
    }
    Object step = model.getOptimizer().getStepFunction();
    if (!(step instanceof NegativeGradientStepFunction
        || step instanceof NegativeDefaultStepFunction)) {
      throw cannotShard(
          "it steps by a " + step.getClass().getSimpleName(), "use the default step function");
    }
    for (Dl4jParameter parameter : parameters) {
      if (!parameter.isFrozen()) {
        requireShardable(parameter);
      }
    }
  }

  private static void requireShardable(Dl4jParameter parameter) {
    if (parameter.layer().getConfig() instanceof Layer layer
        && layer.getConstraints() != null
        && !layer.getConstraints().isEmpty()) {
      throw cannotShard(
          "the layer of " + parameter.name() + " has constraints, which act on whole weights",
          "remove them");
    }
    for (Regularization penalty : parameter.penalties()) {
      if (!ELEMENT_WISE_REGULARIZERS.contains(penalty.getClass())) {
        throw cannotShard(
            parameter.name()
                + " has the penalty "
                + penalty.getClass().getName()
                + ", which may need whole weights",
            "use L1, L2 or weight decay");
      }
    }
    IUpdater updater = parameter.updater();
    boolean builtIn = updater.getClass().getPackageName().equals(IUpdater.class.getPackageName());
    if (!builtIn && !isElementWise(updater, parameter.weights().length())) {
      throw cannotShard(
          parameter.name()
              + " trains with "
              + updater.getClass().getName()
              + ", which is not element-wise",
          "use one that is, such as Adam");
    }
  }

  /**
   * Tests a custom updater: updating two halves of a gradient separately must give the same result
   * as updating the whole.
   */
  private static boolean isElementWise(IUpdater updater, long length) {
    if (updater.stateSize(length) != length * updater.stateSize(1)) {
      return false;
    }
    int half = PROBE_LENGTH / 2;
    INDArray halves = Nd4j.concat(0, probe(updater, 0, half), probe(updater, half, half));
    return probe(updater, 0, PROBE_LENGTH).equalsWithEps(halves, 1e-7);
  }

  /** Runs a few updates on a range of a synthetic gradient, and returns the last one. */
  private static INDArray probe(IUpdater updater, int offset, int length) {
    long size = updater.stateSize(length);
    GradientUpdater<?> instance =
        updater.instantiate(size == 0 ? null : Nd4j.create(DataType.FLOAT, size), true);
    INDArray gradient = Nd4j.create(DataType.FLOAT, length);
    for (int step = 0; step < PROBE_STEPS; step++) {
      for (int i = 0; i < length; i++) {
        gradient.putScalar(i, (offset + i + 1) * Math.cos(offset + i + step));
      }
      instance.applyUpdater(gradient, step, 0);
    }
    return gradient;
  }

  private static IllegalArgumentException cannotShard(String cause, String remedy) {
    return new IllegalArgumentException(
        "the model cannot be sharded, since " + cause + "; " + remedy + ", or train it unsharded");
  }
}
