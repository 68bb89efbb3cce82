package io.gradwire.server;

import io.gradwire.compress.Compression;
import io.gradwire.internal.settings.Servers;
import io.gradwire.server.internal.terms.Codecs;
import io.gradwire.server.internal.terms.Consistency;
import io.gradwire.server.internal.terms.Rule;
import org.jspecify.annotations.Nullable;

/** How a tensor on parameter servers is updated. All its clients give the same. Immutable. */
public final class TensorOptions {
  private static final TensorOptions DEFAULTS =
      new TensorOptions(Compression.parse("none"), null, Consistency.SYNC, Rule.parse("mean"), 1);

  private final Compression pushes;
  private final @Nullable Compression pulls;
  private final Consistency consistency;
  private final Rule rule;
  private final int workers;

  private TensorOptions(
      Compression pushes,
      @Nullable Compression pulls,
      Consistency consistency,
      Rule rule,
      int workers) {
    this.pushes = pushes;
    this.pulls = pulls;
    this.consistency = consistency;
    this.rule = rule;
    this.workers = workers;
  }

  /** The plain mean of each round, uncompressed, which waits for no number of workers. */
  public static TensorOptions defaults() {
    return DEFAULTS;
  }

  /**
   * Any codec but {@code powersgd}. Write out the momentum of {@code dgc}.
   *
   * @throws IllegalArgumentException if the codec needs an exchange of its own
   */
  public TensorOptions pushes(Compression compression) {
    return new TensorOptions(Codecs.requireFrames(compression), pulls, consistency, rule, workers);
  }

  /**
   * The codec of the changes that clients pull. The server feeds back what it drops. Unless given
   * it is that of the pushes, with {@code topk} for {@code dgc}, and under {@code sync} at twice
   * the density.
   *
   * @throws IllegalArgumentException for {@code powersgd}, {@code dgc} and clipping
   */
  public TensorOptions pulls(Compression compression) {
    return new TensorOptions(pushes, Codecs.forPulls(compression), consistency, rule, workers);
  }

  /**
   * {@code sync}, {@code async}, or {@code ssp:N} for no worker to lead the slowest by more than N
   * pushes.
   *
   * @throws IllegalArgumentException for any other mode
   */
  public TensorOptions consistency(String mode) {
    return new TensorOptions(pushes, pulls, Consistency.parse(mode), rule, workers);
  }

  /**
   * What the server does with pushes: {@code mean}, {@code sum}, {@code sgd:rate=0.01}, {@code
   * momentum:rate=0.01,momentum=0.9,nesterov=false} or {@code
   * adam:rate=0.001,beta1=0.9,beta2=0.999,epsilon=1e-8}. Those values are the defaults.
   *
   * <p>A round's pushes are averaged by their weights, except that {@code sum} adds them as they
   * are. Statistics get the plain mean under every rule, and the last three subtract it with no
   * rate. Under {@code ssp} and {@code async}, every rule but {@code sum} scales a push by 1/(1 +
   * its {@linkplain Receipt#staleness staleness}).
   *
   * @throws IllegalArgumentException naming what is wrong and what is allowed
   */
  public TensorOptions rule(String spec) {
    return new TensorOptions(pushes, pulls, consistency, Rule.parse(spec), workers);
  }

  /**
   * How many workers start together. While none is at work, a client's first push waits for that
   * many.
   */
  public TensorOptions workers(int count) {
    if (count < 1 || count > Servers.MAX_WORKERS) {
      throw new IllegalArgumentException(
          "workers is " + count + "; it must be from 1 to " + Servers.MAX_WORKERS);
    }
    return new TensorOptions(pushes, pulls, consistency, rule, count);
  }

  public Compression pushes() {
    return pushes;
  }

  public Compression pulls() {
    return pulls == null ? Codecs.mirror(pushes, consistency) : pulls;
  }

  public String consistency() {
    return consistency.toString();
  }

  /** With every option spelt out. */
  public String rule() {
    return rule.toString();
  }

  public int workers() {
    return workers;
  }
}
