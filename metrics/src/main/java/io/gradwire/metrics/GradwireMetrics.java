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
 * Reports a worker's bytes, times, waits, residuals and views to an application's registry, for its
 * sub-groups too. Any thread may bind it, at any time.
 *
 * <p>Once the communicator is closed the meters that read it, its gauges and its sockets' bytes,
 * are removed. The others stay. A later communicator with the same rank and tags adds to those.
 */
public final class GradwireMetrics implements MeterBinder {
  private final Watch watch;
  private final Tags tags;

  /** As {@link #GradwireMetrics(Communicator, Iterable)}, with no tags. */
  public GradwireMetrics(Communicator world) {
    this(world, Tags.empty());
  }

  /**
   * Describes the meters of a world.
   *
   * @param tags go on every meter, and must tell apart the worlds that share a registry and a rank
   * @throws IllegalArgumentException for a sub-group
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
