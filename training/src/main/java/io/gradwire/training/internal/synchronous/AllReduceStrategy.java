package io.gradwire.training.internal.synchronous;

import io.gradwire.Round;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.modelstate.ReducerResiduals;
import io.gradwire.training.internal.modelstate.ReplicaCheckpoint;
import io.gradwire.training.internal.replica.ElasticModelLifecycle;
import io.gradwire.training.internal.replica.ReducerStrategy;
import java.nio.file.Path;
import java.util.Optional;
import java.util.SortedMap;
import java.util.function.UnaryOperator;

/**
 * Plain data parallelism: every rank gets the full mean gradient from a reducer, and runs the full
 * optimizer.
 */
public final class AllReduceStrategy extends SynchronousStrategy implements ReducerStrategy {

  private final GroupCommunicator world;
  private final GroupGradientReducer reducer;

  private final ReplicaCheckpoint contents;
  private final ElasticModelLifecycle lifecycle;

  public AllReduceStrategy(GroupCommunicator world, ModelState model) {
    super(WorkerContext.of(world), model);
    this.world = world;
    reducer = world.reducer("model", model.layout(), model.options().compression());
    contents =
        new ReplicaCheckpoint(
            ReplicaGroup.of(world),
            model,
            new ReducerResiduals(world, reducer, "", writer -> {}),
            ReplicaCheckpoint.Commonality.SAME_STATE);
    lifecycle = new ElasticModelLifecycle(world, reducer, model, contents, () -> {});
  }

  @Override
  public void start() {
    lifecycle.start(new SynchronousJoinerState(model));
  }

  @Override
  protected Round reduce(double examples) {
    return reducer.reduce(model.gradient(), examples, model::addPosition);
  }

  @Override
  public void stepWithoutBatch() {
    beginBatch();
    Round round = reduce(0);
    if (ModelState.isStep(round)) {
      model.apply(round);
    } else {
      model.setStep(model.step() + 1);
    }
  }

  @Override
  protected boolean isJoining() {
    return world.view().isJoining();
  }

  @Override
  protected Optional<SortedMap<Integer, byte[]>> barrier(
      CallSignature joinPoint, UnaryOperator<CallSignature> extraFacts, byte[] message) {
    return Optional.of(world.gather(joinPoint, extraFacts, message));
  }

  @Override
  protected boolean shouldSyncOnClose() {
    return world.isIntact() && !isJoining();
  }

  @Override
  public void save(Path folder) {
    lifecycle.save(folder);
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    return lifecycle.load(folder, resumes, () -> {});
  }

  @Override
  public CheckpointContents checkpointContents() {
    model.adapter().refresh();
    return contents;
  }

  @Override
  public void close() {
    lifecycle.close();
  }
}
