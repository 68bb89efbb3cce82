package io.gradwire.training.internal.synchronous;

import io.gradwire.Round;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.modelstate.ReducerResiduals;
import io.gradwire.training.internal.modelstate.ReplicaCheckpoint;
import io.gradwire.training.internal.replica.ReducedModelLifecycle;
import java.nio.file.Path;
import java.util.Optional;
import java.util.SortedMap;
import java.util.function.UnaryOperator;

/**
 * Plain data parallelism: every rank gets the full mean gradient from a reducer, and runs the full
 * optimizer.
 */
public final class AllReduceGradientSync implements GradientSync {

  private final GroupCommunicator world;
  private final GroupGradientReducer reducer;
  private final ModelState model;
  private final ReplicaCheckpoint checkpointable;
  private final ReducedModelLifecycle session;

  public AllReduceGradientSync(GroupCommunicator world, ModelState model) {
    this.world = world;
    this.model = model;
    reducer = world.reducer("model", model.layout(), model.options().compression());
    checkpointable =
        new ReplicaCheckpoint(
            ReplicaGroup.of(world),
            model,
            new ReducerResiduals(world, reducer, "", writer -> {}),
            ReplicaCheckpoint.Commonality.SAME_STATE);
    session = new ReducedModelLifecycle(world, reducer, model, checkpointable, () -> {});
  }

  @Override
  public void start() {
    session.start(new SyncReplicaState(model));
  }

  @Override
  public Round reduce(double examples) {
    return reducer.reduce(model.gradient(), examples, model::addPosition);
  }

  @Override
  public boolean isJoining() {
    return world.view().isJoining();
  }

  @Override
  public Optional<SortedMap<Integer, byte[]>> barrier(
      CallSignature joinPoint, UnaryOperator<CallSignature> extraFacts, byte[] message) {
    return Optional.of(world.gather(joinPoint, extraFacts, message));
  }

  @Override
  public boolean shouldSyncOnClose() {
    return world.isIntact() && !isJoining();
  }

  @Override
  public void save(Path folder) {
    session.save(folder);
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    return session.load(folder, resumes, () -> {});
  }

  CheckpointContents checkpointable() {
    return checkpointable;
  }

  @Override
  public void close() {
    session.close();
  }
}
