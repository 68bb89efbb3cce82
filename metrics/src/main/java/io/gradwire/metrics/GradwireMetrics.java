package io.gradwire.metrics;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.telemetry.GroupTelemetry;
import io.gradwire.metrics.internal.WorkerMeters;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tag;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.binder.MeterBinder;

/**
 * Publishes a worker's metrics to an application's Micrometer registry: bytes, times, waits,
 * residual norms and membership, including those of its sub-groups. Any thread may bind it, at any
 * time.
 *
 * <p>When the communicator closes, its gauges and socket byte counters are removed. The other
 * meters stay, and a later communicator with the same rank and tags adds to them. If the registry
 * throws, the exception is logged, the registry gets no more events, and training goes on.
 */
public final class GradwireMetrics implements MeterBinder {
  private final GroupTelemetry telemetry;
  private final Tags tags;

  /** As {@link #GradwireMetrics(Communicator, Iterable)}, with no tags. */
  public GradwireMetrics(Communicator world) {
    this(world, Tags.empty());
  }

  /**
   * Creates the binder for a world communicator.
   *
   * @param tags added to every meter; they must distinguish worlds that share a registry and a rank
   * @throws IllegalArgumentException if the communicator is a sub-group
   */
  public GradwireMetrics(Communicator world, Iterable<Tag> tags) {
    telemetry = WorkerContext.of(world).telemetry();
    this.tags = Tags.of(tags);
    if (!telemetry.isWorld()) {
      throw new IllegalArgumentException(
          "this communicator is a sub-group; pass the world, whose meters cover its sub-groups");
    }
  }

  @Override
  public void bindTo(MeterRegistry registry) {
    telemetry
        .observers()
        .add(new WorkerMeters(requireNonNull(registry, "registry"), tags, () -> {}));
  }
}
