package io.gradwire.training.internal.pipeline;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.adapter.StageCoordinates;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import java.util.stream.IntStream;

/**
 * The three sub-groups of a pipeline worker. They belong to the pipeline, so that a failing stage
 * can abort them, which ends every wait for that stage, and leave the user's communicator intact.
 */
final class PipelineGroups implements AutoCloseable {
  private static final int MAX_CAUSE_CHARS = 1000;

  private final List<GroupCommunicator> opened = new ArrayList<>();
  private final StageCoordinates coordinates;

  /** Every worker, for activations and checkpoints. */
  final GroupCommunicator all;

  /** This replica's stages, ranked by stage. */
  final GroupCommunicator replicaStages;

  /** This stage's replicas. */
  final GroupCommunicator stageReplicas;

  /** The name must not have been used in this world, since a group that has failed stays failed. */
  PipelineGroups(GroupCommunicator world, StageCoordinates coordinates, String name) {
    this.coordinates = coordinates;
    try {
      all = openGroup(world, name, each -> true);
      replicaStages =
          openGroup(
              world,
              name + ".replica" + coordinates.replica(),
              each -> each.replica() == coordinates.replica());
      stageReplicas =
          openGroup(
              world,
              name + ".stage" + coordinates.stage(),
              each -> each.stage() == coordinates.stage());
    } catch (RuntimeException | Error e) {
      abandon(e);
      opened.forEach(GroupCommunicator::close);
      throw e;
    }
  }

  /** Opens the sub-group of the ranks whose positions pass a test. */
  private GroupCommunicator openGroup(
      GroupCommunicator world, String name, Predicate<StageCoordinates> isMember) {
    List<Integer> ranks =
        IntStream.range(0, world.size())
            .filter(
                rank ->
                    isMember.test(StageCoordinates.of(rank, world.size(), coordinates.stages())))
            .boxed()
            .toList();
    GroupCommunicator group = world.group(name, ranks);
    opened.add(group);
    return group;
  }

  boolean areIntact() {
    return opened.stream().allMatch(GroupCommunicator::isIntact);
  }

  /** Fails all three groups, so that workers that wait for this one learn the cause at once. */
  void abandon(Throwable cause) {
    String text =
        cause instanceof GradwireException
            ? String.valueOf(cause.getMessage())
            : coordinates + " failed with " + cause;
    String truncated = text.substring(0, Math.min(text.length(), MAX_CAUSE_CHARS));
    for (GroupCommunicator group : opened) {
      group.abandon(
          cause instanceof MismatchException
              ? new MismatchException(truncated)
              : new GroupLostException(truncated));
    }
  }

  @Override
  public void close() {
    opened.forEach(GroupCommunicator::close);
  }
}
