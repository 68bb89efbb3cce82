package io.gradwire.training.internal;

import io.gradwire.Round;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import io.gradwire.internal.group.JoinerAbort;
import java.nio.file.Path;
import java.util.Optional;
import java.util.SortedMap;
import java.util.function.UnaryOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Plain data parallelism: every rank gets the full mean gradient from a reducer, and runs the full
 * optimizer.
 */
final class AllReduceGradientSync implements GradientSync {

  private static final Logger LOG = LoggerFactory.getLogger(AllReduceGradientSync.class);

  private final GroupCommunicator world;
  private final GroupGradientReducer reducer;
  private final ModelState model;
  private final FullCheckpoint checkpointable;
  private final GroupCheckpointer checkpointer;

  AllReduceGradientSync(
      GroupCommunicator world,
      GroupGradientReducer reducer,
      ModelState model,
      GradientAccumulator accumulator) {
    this.world = world;
    this.reducer = reducer;
    this.model = model;
    ReplicaGroup group = ReplicaGroup.of(world);
    checkpointable =
        new FullCheckpoint(
            group,
            model,
            accumulator,
            new ReducerResiduals(world, reducer, "", writer -> {}),
            FullCheckpoint.Commonality.SAME_STATE);
    checkpointer = new GroupCheckpointer(group, checkpointable, model);
    reducer.countSaves(checkpointer.vote());
  }

  @Override
  public void start() {
    reducer.share(new SyncReplicaState(model));
    if (world
        .callIfMember(() -> InitialSync.run(ReplicaGroup.of(world), model, true, 0))
        .isEmpty()) {
      world.catchUp();
      LOG.info("Rank {} has the running group's model as of step {}", world.rank(), model.step());
    }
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
    checkpointer.save(folder, model.step());
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    Optional<Boolean> found = world.callIfMember(() -> checkpointer.load(folder, resumes));
    if (found.isEmpty()) {
      world.catchUp();
      checkpointer.loadAsJoiner(
          folder, resumes, model.step(), (reason, step) -> JoinerAbort.stopGroup(world, reason));
    }
    return found.orElse(true);
  }

  Checkpointable checkpointable() {
    return checkpointable;
  }

  @Override
  public void close() {
    checkpointer.close();
    reducer.close();
  }
}
