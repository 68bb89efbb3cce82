package io.gradwire.training.internal.replica;

import io.gradwire.internal.call.ReplicatedState;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.modelstate.InitialSync;
import io.gradwire.training.internal.modelstate.ModelState;
import java.nio.file.Path;
import java.util.Optional;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Starts, saves and restores a model that trains through a gradient reducer, under synchronous
 * steps or local updates. The group makes those calls only once, so a worker that joins later
 * fetches the group's state in their place.
 */
public final class ElasticModelLifecycle implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(ElasticModelLifecycle.class);

  private final GroupCommunicator world;
  private final GroupGradientReducer reducer;
  private final ModelState model;
  private final GroupCheckpointer checkpointer;
  private final Runnable onCaughtUp;

  /**
   * Takes over the reducer, which {@link #close} closes.
   *
   * @param onCaughtUp runs when a joiner has fetched the group's state
   */
  public ElasticModelLifecycle(
      GroupCommunicator world,
      GroupGradientReducer reducer,
      ModelState model,
      CheckpointContents contents,
      Runnable onCaughtUp) {
    this.world = world;
    this.reducer = reducer;
    this.model = model;
    this.onCaughtUp = onCaughtUp;
    checkpointer = new GroupCheckpointer(ReplicaGroup.of(world), contents, model);
    reducer.countSaves(checkpointer.vote());
    reducer.countSamples(model.samples());
  }

  /**
   * Makes the ranks' models equal and returns true, or fetches the state of a running group.
   *
   * @param state what joiners get from this worker, or it from a member
   */
  public boolean start(ReplicatedState state) {
    reducer.share(state);
    boolean isMember =
        world
            .callIfMember(() -> InitialSync.run(ReplicaGroup.of(world), model, true, 0))
            .isPresent();
    if (!isMember) {
      catchUp();
      LOG.info("Rank {} has the running group's model as of step {}", world.rank(), model.step());
    }
    return isMember;
  }

  private void catchUp() {
    world.catchUp();
    onCaughtUp.run();
  }

  public void save(Path folder) {
    checkpointer.save(folder, model.step());
  }

  /**
   * See {@link GroupCheckpointer#load}.
   *
   * @param onLoaded runs if this worker has loaded a checkpoint, which a joiner does not
   */
  public boolean load(Path folder, boolean resumes, Runnable onLoaded) {
    Optional<Boolean> found = world.callIfMember(() -> checkpointer.load(folder, resumes));
    if (found.isEmpty()) {
      catchUp();
      checkpointer.loadAsJoiner(
          folder, resumes, model.step(), (reason, step) -> world.stopGroup(reason));
    } else if (found.get()) {
      onLoaded.run();
    }
    return found.orElse(true);
  }

  /** Closing the reducer waits for a background round, which may still count a save. */
  @Override
  public void close() {
    try {
      reducer.close();
    } finally {
      checkpointer.close();
    }
  }
}
