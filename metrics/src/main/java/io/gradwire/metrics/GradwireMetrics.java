package io.gradwire.metrics;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.watch.Watch;
import io.gradwire.metrics.internal.Meters;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tag;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.binder.MeterBinder;

/**
 * Publishes a worker's metrics to an application's Micrometer registry: bytes, times, waits, residual norms and membership, including those of its sub-groups. Any thread may bind it, at any time.
 * <p>When the communicator closes, its gauges and socket byte counters are removed. The other meters stay, and a later communicator with the same rank and tags adds to them.
 */
public final class GradwireMetrics implements MeterBinder {
  private final Watch watch;
  private final Tags tags;

  /** As {@link #GradwireMetrics(Communicator, Iterable)}, with no tags. */
  public GradwireMetrics(Communicator world) {
    this(world, Tags.empty());
  }

  /**
   * Creates the binder for a world communicator.
   * @param tags added to every meter; they must distinguish worlds that share a registry and a rank
   * @throws IllegalArgumentException if the communicator is a sub-group
   */
  public GradwireMetrics(Communicator world, Iterable<Tag> tags) {
    watch = Gateway.of(world).watch();
    this.tags = Tags.of(tags);
    if (!watch.isOfWorld()) {
      throw new IllegalArgumentException(
          "this communicator is a sub-group; pass the world, whose meters cover its sub-groups");
    }
  }

  @Override
  public void bindTo(MeterRegistry registry) {
    watch.audience().add(new Meters(requireNonNull(registry, "registry"), tags, () -> {}));
  }
}
