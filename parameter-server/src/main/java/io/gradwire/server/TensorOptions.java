package io.gradwire.server;

import io.gradwire.compress.Compression;
import io.gradwire.internal.settings.ServerTrainingSettings;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.config.ServerCodecs;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import org.jspecify.annotations.Nullable;

/**
 * How a tensor on parameter servers is compressed and updated. All clients of a tensor must use the
 * same options. Immutable.
 */
public final class TensorOptions {
  private static final TensorOptions DEFAULTS =
      new TensorOptions(
          Compression.parse("none"), null, ConsistencyMode.SYNC, UpdateRuleSpec.parse("mean"), 1);

  private final Compression pushes;
  private final @Nullable Compression pulls;
  private final ConsistencyMode consistency;
  private final UpdateRuleSpec rule;
  private final int workers;

  private TensorOptions(
      Compression pushes,
      @Nullable Compression pulls,
      ConsistencyMode consistency,
      UpdateRuleSpec rule,
      int workers) {
    this.pushes = pushes;
    this.pulls = pulls;
    this.consistency = consistency;
    this.rule = rule;
    this.workers = workers;
  }

  /**
   * The default options: the rule {@code mean} under {@code sync}, no compression, and a first push
   * that waits for no other worker.
   */
  public static TensorOptions defaults() {
    return DEFAULTS;
  }

  /**
   * Sets the codec for pushes, which may be any but {@code powersgd}. For {@code dgc}, give the
   * momentum explicitly.
   *
   * @throws IllegalArgumentException if the codec needs its own exchange between workers
   */
  public TensorOptions pushes(Compression compression) {
    return new TensorOptions(
        ServerCodecs.requireSupported(compression), pulls, consistency, rule, workers);
  }

  /**
   * Sets the codec for the changes that clients pull. The server applies error feedback to them.
   * The default is the codec for pushes, with {@code topk} in place of {@code dgc}, and with twice
   * the density under {@code sync}.
   *
   * @throws IllegalArgumentException for {@code powersgd}, {@code dgc} or a codec that clips
   */
  public TensorOptions pulls(Compression compression) {
    return new TensorOptions(
        pushes, ServerCodecs.forPulls(compression), consistency, rule, workers);
  }

  /**
   * Sets the consistency mode: {@code sync}, {@code async}, or {@code ssp:N}, under which no worker
   * is more than N pushes ahead of the slowest.
   *
   * @throws IllegalArgumentException for any other mode
   */
  public TensorOptions consistency(String mode) {
    return new TensorOptions(pushes, pulls, ConsistencyMode.parse(mode), rule, workers);
  }

  /**
   * Sets the update rule that the server applies to pushes: {@code mean}, {@code sum}, {@code
   * sgd:rate=0.01}, {@code momentum:rate=0.01,momentum=0.9,nesterov=false} or {@code
   * adam:rate=0.001,beta1=0.9,beta2=0.999,epsilon=1e-8}. The values shown are the defaults.
   *
   * <p>A round's pushes are averaged by their weights, except under {@code sum}, which adds them
   * unweighted. Parts that hold statistics get the unweighted mean under every rule, and the three
   * optimizers subtract that mean without a learning rate. Under {@code ssp} and {@code async},
   * every rule but {@code sum} scales a push by 1/(1 + its {@linkplain Receipt#staleness
   * staleness}).
   *
   * @throws IllegalArgumentException if the spec is malformed; the message says what is allowed
   */
  public TensorOptions rule(String spec) {
    return new TensorOptions(pushes, pulls, consistency, UpdateRuleSpec.parse(spec), workers);
  }

  /**
   * Sets how many workers start together. If no worker is active yet, a client's first push waits
   * until that many have arrived.
   */
  public TensorOptions workers(int count) {
    if (count < 1 || count > ServerTrainingSettings.MAX_WORKERS) {
      throw new IllegalArgumentException(
          "workers is " + count + "; it must be from 1 to " + ServerTrainingSettings.MAX_WORKERS);
    }
    return new TensorOptions(pushes, pulls, consistency, rule, count);
  }

  public Compression pushes() {
    return pushes;
  }

  public Compression pulls() {
    return pulls == null ? ServerCodecs.defaultPullCodec(pushes, consistency) : pulls;
  }

  public String consistency() {
    return consistency.toString();
  }

  /** The update rule, with all of its options written out. */
  public String rule() {
    return rule.toString();
  }

  public int workers() {
    return workers;
  }
}
