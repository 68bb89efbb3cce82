package io.gradwire.djl.internal;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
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
import io.gradwire.training.internal.Momentum;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;

/**
 * Applies the user's DJL optimizer. If the compression takes over the momentum, as {@code dgc} does, the optimizer's steps are split around the reduction.
 *
 * <pre>
 * usual:  REDUCE, the optimizer
 * dgc:    rescale, clip, weight decay, REDUCE, rate
 * </pre>
 */
final class UpdateRule {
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
  private final OptimizerFields fields;
  private final Compression compression;
  private final boolean momentumInCompression;

  /** Throws if the optimizer cannot train with these options. It does not change the optimizer. */
  UpdateRule(Optimizer optimizer, ReplicaOptions options) {
    this.optimizer = optimizer;
    fields = new OptimizerFields(optimizer);
    Compression asked = options.compression();
    boolean sharded = options.shardedWeights().isPresent();
    if (sharded && !ELEMENT_WISE.contains(optimizer.getClass())) {
      throw new IllegalArgumentException(
          fields.name()
              + " may need whole parameters, so it cannot run on shards; use one of DJL's"
              + " optimizers, or do not shard");
    }
    momentumInCompression = !sharded && Momentum.isOwnedBy(asked);
    if (momentumInCompression && optimizer.getClass() != Sgd.class) {
      throw Momentum.refusal(asked, "the model trains with " + fields.name());
    }
    // Convert through the decimal text, so that 0.9f becomes exactly 0.9.
    compression =
        momentumInCompression
            ? new Momentum(Double.parseDouble(Float.toString(fields.setting("momentum"))), false)
                .handTo(asked)
            : asked;
  }

  OptimizerFields fields() {
    return fields;
  }

  /** The compression, with the optimizer's momentum filled in if the compression takes that over. */
  Compression compression() {
    return compression;
  }

  boolean isMomentumInCompression() {
    return momentumInCompression;
  }

  /** Finds out which state the optimizer keeps, and checks that the engine can run it. */
  void tryOut(NDManager manager) {
    fields.tryOut(manager);
  }

  /** Describes each parameter's initial rate under the trackers that are entirely DJL's. Call it before training, because those trackers may keep their position. */
  List<String> describeFirstRates(List<Slot> slots) {
    List<String> facts = new ArrayList<>();
    for (Schedule schedule : fields.schedules()) {
      slots.stream()
          .filter(slot -> schedule.firstRatesOfUsers(slot.id()).isEmpty())
          .forEach(
              slot -> facts.add(slot.path() + " from the rate " + schedule.rate(slot.id(), 1)));
    }
    return facts;
  }

  /** Describes the optimizer and the custom trackers' current initial rates, in text that is the same in every process. */
  List<String> describe(List<Slot> slots) {
    List<String> facts = new ArrayList<>(fields.describe());
    for (Schedule schedule : fields.schedules()) {
      for (Slot slot : slots) {
        schedule
            .firstRatesOfUsers(slot.id())
            .forEach(rate -> facts.add(slot.path() + " from the rate " + rate));
      }
    }
    return facts;
  }

  /** Sets the number of updates that the optimizer has made. */
  void setUpdates(List<Slot> slots, int updates) {
    fields.setUpdates(slots.stream().map(Slot::id).toList(), updates);
  }

  /** If the compression holds the momentum, applies what must come before it to this rank's gradient: rescaling, clipping and weight decay. */
  void prepare(Slot slot) {
    if (!momentumInCompression) {
      return;
    }
    float rescale = fields.setting("rescaleGrad");
    float clip = fields.setting("clipGrad");
    float decay = fields.setting("weightDecays");
    if (rescale == 1 && clip < 0 && decay == 0) {
      return;
    }
    slot.gradient().push();
    NDArray gradient = slot.gradient().array();
    try (NDScope scope = new NDScope()) {
      if (rescale != 1) {
        gradient.muli(rescale);
      }
      if (clip >= 0) {
        // Adding x - x turns an infinity into NaN, so that clipping does not hide it.
        Mirror.copy(gradient.clip(-clip, clip).addi(gradient.sub(gradient)), gradient);
      }
      if (decay != 0) {
        gradient.addi(slot.array().stopGradient().mul(decay));
      }
    }
    slot.gradient().pull();
  }

  /** Updates the weights with their reduced gradient. */
  void update(String id, NDArray weights, NDArray gradient) {
    if (!momentumInCompression) {
      optimizer.update(id, weights, gradient);
      return;
    }
    float rate = fields.schedules().get(0).rate(id, fields.countUpdate(id));
    try (NDArray target = weights.stopGradient()) {
      target.subi(gradient.muli(rate));
    }
  }
}
