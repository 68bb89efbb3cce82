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
 * The user's optimizer, split around the reduction if the compression takes its momentum.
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

  /** Changes nothing, and refuses an optimizer that cannot train with these options. */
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
    // By way of its digits, so that 0.9f is 0.9.
    compression =
        momentumInCompression
            ? new Momentum(Double.parseDouble(Float.toString(fields.setting("momentum"))), false)
                .handTo(asked)
            : asked;
  }

  OptimizerFields fields() {
    return fields;
  }

  /** The compression, with what it takes from the optimizer filled in. */
  Compression compression() {
    return compression;
  }

  boolean isMomentumInCompression() {
    return momentumInCompression;
  }

  /** Finds out which state the optimizer keeps, and that the engine can run it. */
  void tryOut(NDManager manager) {
    fields.tryOut(manager);
  }

  /**
   * The rates of the parameters' first update, by schedule. Ask before training, since DJL's
   * trackers may count along.
   */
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

  /** What else says how the parameters train now, in words that are the same in every process. */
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

  /** Makes the next update the one after so many. */
  void setUpdates(List<Slot> slots, int updates) {
    fields.setUpdates(slots.stream().map(Slot::id).toList(), updates);
  }

  /** Does to this rank's gradient what must come before the momentum. */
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
        // Adding x - x keeps an infinity from being clipped to a number.
        Mirror.copy(gradient.clip(-clip, clip).addi(gradient.sub(gradient)), gradient);
      }
      if (decay != 0) {
        gradient.addi(slot.array().stopGradient().mul(decay));
      }
    }
    slot.gradient().pull();
  }

  /** Changes the weights by their reduced gradient. */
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
