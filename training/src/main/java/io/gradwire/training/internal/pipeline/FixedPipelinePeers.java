package io.gradwire.training.internal.pipeline;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.adapter.PipelineStage;
import io.gradwire.training.adapter.StageCoordinates;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.pipeline.StageCallChecker.Operation;
import io.gradwire.training.internal.replica.DefaultReplica;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * The three sub-groups of a pipeline worker in a job that is not elastic. They belong to the
 * pipeline, so that a failing stage can abort them, which ends every wait for that stage, and leave
 * the user's communicator intact.
 */
final class FixedPipelinePeers<T> implements PipelinePeers<T> {
  private final List<GroupCommunicator> opened = new ArrayList<>();
  private final StageCoordinates coordinates;
  private final PipelineStage<T> stage;
  private final PipelineOptions options;

  /** Every worker, for activations and checkpoints. */
  private final GroupCommunicator all;

  /** This replica's stages, ranked by stage. */
  private final GroupCommunicator replicaStages;

  private final GroupCommunicator stageReplicas;
  private final StageCallChecker callChecker;
  private @Nullable DefaultReplica replica;
  private @Nullable PipelineSchedule<T> schedule;

  /** The name must not have been used in this world, since a group that has failed stays failed. */
  FixedPipelinePeers(
      GroupCommunicator world,
      StageCoordinates coordinates,
      PipelineStage<T> stage,
      PipelineOptions options,
      String name) {
    this.coordinates = coordinates;
    this.stage = stage;
    this.options = options;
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
    callChecker = new StageCallChecker(replicaStages, coordinates);
  }

  private GroupCommunicator openGroup(
      GroupCommunicator world, String name, Predicate<StageCoordinates> isMember) {
    GroupCommunicator group = world.group(name, PipelinePeers.ranksWhere(coordinates, isMember));
    opened.add(group);
    return group;
  }

  @Override
  public GroupCommunicator stageReplicas() {
    return stageReplicas;
  }

  @Override
  public ReplicaGroup all() {
    return ReplicaGroup.of(all);
  }

  @Override
  public void start(DefaultReplica openReplica, GroupCheckpointer.LineageStore lineage) {
    replica = openReplica;
    schedule = new PipelineSchedule<>(stage, coordinates, options, all);
    all.gather(
        CallSignature.of("pipeline").with(SignatureField.STAGE_STEP, openReplica.step()),
        new byte[0]);
  }

  @Override
  public Optional<PipelineSchedule<T>> schedule() {
    return Optional.ofNullable(schedule);
  }

  private void announce(Operation operation, int examples) {
    callChecker.announce(operation, requireNonNull(replica).step(), examples);
  }

  @Override
  public OptionalDouble train(long[] samples, @Nullable T inputs, @Nullable T labels) {
    announce(Operation.TRAIN, samples.length);
    double loss = requireNonNull(schedule).train(samples, inputs, labels);
    stage.update(samples.length);
    return OptionalDouble.of(loss);
  }

  @Override
  public OptionalDouble evaluate(int examples, @Nullable T inputs, @Nullable T labels) {
    announce(Operation.EVALUATE, examples);
    return OptionalDouble.of(requireNonNull(schedule).evaluate(examples, inputs, labels));
  }

  @Override
  public boolean begin(Operation operation) {
    announce(operation, 0);
    return true;
  }

  @Override
  public boolean beginClose() {
    return stage.isFullModelStale() && begin(Operation.CLOSE);
  }

  @Override
  public void broadcastStage(Tensor weights, int owner) {
    replicaStages.broadcast(weights, owner);
  }

  @Override
  public void flush() {
    requireNonNull(schedule).flush();
  }

  @Override
  public long activationBytesSent() {
    return requireNonNull(schedule).bytesSent();
  }

  @Override
  public boolean isIntact() {
    return opened.stream().allMatch(GroupCommunicator::isIntact);
  }

  @Override
  public void abandon(Throwable cause) {
    opened.forEach(group -> group.abandon(PipelinePeers.describeFailure(coordinates, cause)));
  }

  @Override
  public void closeChannels() {
    try (all;
        replicaStages) {
      schedule().ifPresent(PipelineSchedule::close);
    }
  }

  @Override
  public void close() {
    opened.forEach(GroupCommunicator::close);
  }
}
