package io.gradwire.training.internal.pipeline;

import static java.util.Objects.requireNonNull;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.adapter.PipelineStage;
import io.gradwire.training.adapter.StageCoordinates;
import io.gradwire.training.internal.pipeline.StageCallChecker.Operation;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.function.ToDoubleFunction;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A stage's channels to its neighbours in an elastic pipeline. They run in a sub-group of the
 * replica's stages that is not elastic, so a loss ends every wait in the replica, and nothing that
 * was in flight can reach a later batch.
 *
 * <p>The next connection is a new sub-group with new channels. Both ends of each channel therefore
 * start without AQ-SGD's buffers, and no end can apply a change to a buffer that the other lacks.
 */
final class ReplicaStageChannels<T> {
  private static final Logger LOG = LoggerFactory.getLogger(ReplicaStageChannels.class);

  private final GroupCommunicator world;
  private final StageCoordinates coordinates;
  private final PipelineStage<T> stage;
  private final PipelineOptions options;
  private @Nullable GroupCommunicator group;
  private @Nullable PipelineSchedule<T> schedule;
  private long earlierBytesSent;

  ReplicaStageChannels(
      GroupCommunicator world,
      StageCoordinates coordinates,
      PipelineStage<T> stage,
      PipelineOptions options) {
    this.world = world;
    this.coordinates = coordinates;
    this.stage = stage;
    this.options = options;
  }

  /** The ranks of this replica's stages. */
  List<Integer> ranks() {
    return PipelinePeers.ranksWhere(coordinates, each -> each.replica() == coordinates.replica());
  }

  /** Empty unless the stages are connected. */
  Optional<PipelineSchedule<T>> schedule() {
    return Optional.ofNullable(schedule);
  }

  /** All stages call it with the same new number. They stay apart if one is lost meanwhile. */
  void connect(long nonce) {
    String name = String.format(Locale.ROOT, "pipeline.replica%d.%x", coordinates.replica(), nonce);
    try {
      GroupCommunicator opened = world.group(name, ranks(), coordinates.stages());
      group = opened;
      schedule = new PipelineSchedule<>(stage, coordinates, options, opened);
    } catch (GroupLostException e) {
      stop(e);
    }
  }

  /** Checks that the stage before makes the same call, as {@link StageCallChecker} does. */
  void announce(Operation operation, long step, int examples) {
    GroupCommunicator stages = group;
    if (stages != null) {
      run(
          unused -> {
            new StageCallChecker(stages, coordinates).announce(operation, step, examples);
            return 0;
          });
    }
  }

  void flush() {
    run(
        connected -> {
          connected.flush();
          return 0;
        });
  }

  /** Returns empty if the stages are not connected, or one of them is lost during the work. */
  OptionalDouble run(ToDoubleFunction<PipelineSchedule<T>> work) {
    if (schedule == null) {
      return OptionalDouble.empty();
    }
    try {
      return OptionalDouble.of(work.applyAsDouble(schedule));
    } catch (GroupLostException e) {
      stop(e);
    } catch (IllegalStateException e) {
      if (requireNonNull(group).isIntact()) {
        throw e;
      }
      // This worker is leaving the job. Failing here would keep it from handing over its residuals.
      stop(new GroupLostException(String.valueOf(e.getMessage())));
    }
    return OptionalDouble.empty();
  }

  /** Disconnects because a stage is lost, and passes the cause on to the other stages. */
  void stop(GroupLostException cause) {
    LOG.warn(
        "Replica {} of the pipeline has stopped, and skips its samples until it has all its stages"
            + " again: {}",
        coordinates.replica(),
        cause.getMessage());
    abandon(cause);
    close();
  }

  void abandon(GradwireException cause) {
    if (group != null) {
      group.abandon(cause);
    }
  }

  long bytesSent() {
    return earlierBytesSent + (schedule == null ? 0 : schedule.bytesSent());
  }

  void close() {
    earlierBytesSent = bytesSent();
    try (GroupCommunicator closedGroup = group;
        PipelineSchedule<T> closedSchedule = schedule) {
      group = null;
      schedule = null;
    }
  }
}
