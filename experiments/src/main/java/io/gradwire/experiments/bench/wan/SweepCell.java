package io.gradwire.experiments.bench.wan;

import io.gradwire.transport.internal.LinkProfile;
import java.time.Duration;
import java.util.List;
import java.util.Locale;

/**
 * One job of a sweep: a benchmark with one link, worker count and spec.
 *
 * @param kind {@link #TRAIN} or {@link #ALL_REDUCE}
 * @param spec the spec as the user wrote it
 * @param arguments the arguments of each worker's {@code gradwire} command
 * @param timeout the time limit, which is several times the expected duration
 */
public record SweepCell(
    String kind,
    LinkProfile link,
    int workers,
    String spec,
    List<String> arguments,
    Duration timeout) {
  static final String TRAIN = "train";
  static final String ALL_REDUCE = "allreduce";

  @Override
  public String toString() {
    return String.format(Locale.ROOT, "%s, %d workers, %s, %s", kind, workers, link, spec);
  }
}
