package io.gradwire.djl.internal;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDScope;
import ai.djl.training.optimizer.Adadelta;
import ai.djl.training.optimizer.Adagrad;
import ai.djl.training.optimizer.Adam;
import ai.djl.training.optimizer.AdamW;
import ai.djl.training.optimizer.Nag;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.optimizer.RmsProp;
import ai.djl.training.optimizer.Sgd;
import io.gradwire.compress.Compression;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.OptimizerTraits;
import io.gradwire.training.adapter.SgdMomentum;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;

/**
 * Applies the user's DJL optimizer. If the compression takes over the momentum, as {@code dgc}
 * does, the optimizer's steps are split around the reduction.
 *
 * <pre>
 * usual:  REDUCE, the optimizer
 * dgc:    rescale, clip, weight decay, REDUCE, rate
 * </pre>
 */
final class DjlUpdateRule {
  private static final Set<Class<?>> ELEMENT_WISE =
      Set.of(
          Sgd.class,
          Nag.class,
          Adam.class,
          AdamW.class,
          RmsProp.class,
          Adagrad.class,
          Adadelta.class);

  private final Optimizer optimizer;
  private final DjlOptimizerInternals internals;

  private final boolean momentumInCompression;

  /** Throws if the optimizer cannot train with these options. It does not change the optimizer. */
  DjlUpdateRule(Optimizer optimizer, ReplicaOptions options) {
    this.optimizer = optimizer;
    internals = new DjlOptimizerInternals(optimizer);
    Compression requested = options.compression();
    if (options.shardedWeights().isPresent() && !ELEMENT_WISE.contains(optimizer.getClass())) {
      throw new IllegalArgumentException(
          internals.name()
              + " may need whole parameters, so it cannot run on shards; use one of DJL's"
              + " optimizers, or do not shard");
    }
    momentumInCompression = SgdMomentum.isAppliedBy(requested);
    if (momentumInCompression && optimizer.getClass() != Sgd.class) {
      throw SgdMomentum.unsupportedOptimizer(
          requested, "the model trains with " + internals.name());
    }
  }

  DjlOptimizerInternals internals() {
    return internals;
  }

  /** The momentum of an optimizer that is SGD. */
  SgdMomentum momentum() {
    // Convert through the decimal text, so that 0.9f becomes exactly 0.9.
    return SgdMomentum.of(Double.parseDouble(Float.toString(internals.setting("momentum"))), false);
  }

  OptimizerTraits traits() {
    Class<?> type = optimizer.getClass();
    if (type == Sgd.class || type == Nag.class) {
      return OptimizerTraits.sgd(momentumSetting("momentum"));
    } else if (type == Adam.class || type == AdamW.class) {
      return OptimizerTraits.adaptive(momentumSetting("beta1"));
    }
    return type == RmsProp.class || type == Adagrad.class
        ? OptimizerTraits.adaptive(0)
        : OptimizerTraits.UNKNOWN;
  }

  private double momentumSetting(String name) {
    float momentum = internals.setting(name);
    return momentum > 0 && momentum < 1 ? momentum : 0;
  }

  boolean isMomentumInCompression() {
    return momentumInCompression;
  }

  /**
   * Describes each parameter's initial rate under the trackers that are entirely DJL's. Call it
   * before training, because those trackers may keep their position.
   */
  List<String> describeInitialRates(List<DjlParameter> parameters) {
    List<String> lines = new ArrayList<>();
    for (DjlTrackerWrapper tracker : internals.trackers()) {
      parameters.stream()
          .filter(parameter -> tracker.customInitialRates(parameter.id()).isEmpty())
          .forEach(
              parameter ->
                  lines.add(
                      parameter.path() + " from the rate " + tracker.rate(parameter.id(), 1)));
    }
    return lines;
  }

  /**
   * Describes the optimizer and the custom trackers' current initial rates, in text that is the
   * same in every process.
   */
  List<String> describe(List<DjlParameter> parameters) {
    List<String> lines = new ArrayList<>(internals.describe());
    for (DjlTrackerWrapper tracker : internals.trackers()) {
      for (DjlParameter parameter : parameters) {
        tracker
            .customInitialRates(parameter.id())
            .forEach(rate -> lines.add(parameter.path() + " from the rate " + rate));
      }
    }
    return lines;
  }

  /**
   * If the compression holds the momentum, applies what must come before it to this rank's
   * gradient: rescaling, clipping and weight decay.
   */
  void prepareGradient(DjlParameter parameter) {
    if (!momentumInCompression) {
      return;
    }
    float rescale = internals.setting("rescaleGrad");
    float clip = internals.setting("clipGrad");
    float decay = internals.setting("weightDecays");
    if (rescale == 1 && clip < 0 && decay == 0) {
      return;
    }
    parameter.gradient().copyToArray();
    NDArray gradient = parameter.gradient().array();
    try (NDScope scope = new NDScope()) {
      if (rescale != 1) {
        gradient.muli(rescale);
      }
      if (clip >= 0) {
        // Adding x - x turns an infinity into NaN, so that clipping does not hide it.
        NDArrayTensor.copy(gradient.clip(-clip, clip).addi(gradient.sub(gradient)), gradient);
      }
      if (decay != 0) {
        gradient.addi(parameter.array().stopGradient().mul(decay));
      }
    }
    parameter.gradient().copyFromArray();
  }

  /** Updates the weights with their reduced gradient. */
  void update(String id, NDArray weights, NDArray gradient) {
    if (!momentumInCompression) {
      optimizer.update(id, weights, gradient);
      return;
    }
    float rate = internals.trackers().get(0).rate(id, internals.countUpdate(id));
    try (NDArray target = weights.stopGradient()) {
      target.subi(gradient.muli(rate));
    }
  }
}
