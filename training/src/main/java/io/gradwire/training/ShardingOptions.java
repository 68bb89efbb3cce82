package io.gradwire.training;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Compression;
import java.util.Locale;

/** The compressions, second copy and optimizer state of {@link ShardedParameters}. Immutable. */
public final class ShardingOptions {
  private static final int MAX_STATE_TENSORS = 16;

  private final Compression weights;
  private final Compression gradients;
  private final boolean secondCopy;
  private final int stateTensors;

  private ShardingOptions(
      Compression weights, Compression gradients, boolean secondCopy, int stateTensors) {
    this.weights = requireNonNull(weights, "weights");
    this.gradients = asApplied(requireNonNull(gradients, "gradients"));
    this.secondCopy = secondCopy;
    this.stateTensors = stateTensors;
  }

  /** Without feedback, rounding to nearest would drop the same small elements in every step. */
  static Compression asApplied(Compression gradients) {
    return gradients.options().containsKey("rounding")
            && "false".equals(gradients.options().get("feedback"))
        ? gradients.with("rounding", "stochastic")
        : gradients;
  }

  /**
   * ZeRO++: weights as {@code int8}, gradients as {@code int4:feedback=false,rounding=stochastic},
   * and a second copy.
   */
  public static ShardingOptions defaults() {
    return new ShardingOptions(
        Compression.parse("int8:feedback=false"),
        Compression.parse("int4:feedback=false"),
        true,
        0);
  }

  /** How weights are gathered (qwZ). They need no error feedback, so that option is ignored. */
  public ShardingOptions weights(Compression compression) {
    return new ShardingOptions(compression, gradients, secondCopy, stateTensors);
  }

  public Compression weights() {
    return weights;
  }

  /**
   * How gradients are reduced (qgZ). With {@code feedback=true}, each worker keeps an fp32 residual
   * as large as the whole model. Without it, the integer codecs always round stochastically, so
   * that small elements arrive on average.
   */
  public ShardingOptions gradients(Compression compression) {
    return new ShardingOptions(weights, compression, secondCopy, stateTensors);
  }

  /** The gradients' compression, with the rounding that it really has. */
  public Compression gradients() {
    return gradients;
  }

  /**
   * Whether each site keeps the forward pass's weights, sharded among its workers, for the backward
   * pass (hpZ). It has no effect in a group with fewer than two sites.
   */
  public ShardingOptions secondCopy(boolean kept) {
    return new ShardingOptions(weights, gradients, kept, stateTensors);
  }

  public boolean secondCopy() {
    return secondCopy;
  }

  /**
   * How many numbers the optimizer keeps for each weight, such as 2 for Adam. They start at zero.
   */
  public ShardingOptions stateTensors(int count) {
    if (count < 0 || count > MAX_STATE_TENSORS) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "stateTensors is %d; it must be from 0 to %d",
              count,
              MAX_STATE_TENSORS));
    }
    return new ShardingOptions(weights, gradients, secondCopy, count);
  }

  public int stateTensors() {
    return stateTensors;
  }
}
