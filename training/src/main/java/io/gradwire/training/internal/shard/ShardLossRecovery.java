package io.gradwire.training.internal.shard;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.compress.CheckpointException;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.function.LongSupplier;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Takes a sharded model back to its last checkpoint when an elastic group has lost a shard's owner.
 * A round takes effect on all survivors or on none, so all find the loss in the same round. They
 * then divide the model among themselves and load the checkpoint, as a restarted job would.
 */
final class ShardLossRecovery {
  private static final Logger LOG = LoggerFactory.getLogger(ShardLossRecovery.class);

  private final ShardGroup shardGroup;
  private final GroupCheckpointer checkpointer;
  private final LongSupplier step;
  private final Runnable reallocate;

  /** Where the model was last saved to or loaded from. */
  private @Nullable Path folder;

  private long checkpointStep;

  /** The highest step that a loss has undone, or 0. */
  private long undoneStep;

  /** {@code reallocate} makes new shards for the group's new owners. */
  ShardLossRecovery(
      ShardGroup shardGroup,
      GroupCheckpointer checkpointer,
      LongSupplier step,
      Runnable reallocate) {
    this.shardGroup = shardGroup;
    this.checkpointer = checkpointer;
    this.step = step;
    this.reallocate = reallocate;
  }

  /** Runs group calls. Returns empty if an owner is lost and {@link #recover} is due. */
  <T> Optional<T> attempt(Supplier<T> calls) {
    try {
      return Optional.of(calls.get());
    } catch (GroupLostException e) {
      if (!isDue()) {
        throw e;
      }
      return Optional.empty();
    }
  }

  /** Like {@link #attempt}, for calls with no result. */
  boolean completes(Runnable calls) {
    return attempt(
            () -> {
              calls.run();
              return true;
            })
        .isPresent();
  }

  /** Runs group calls, and after a loss recovers and runs them again. */
  <T> T repeatAfterLoss(Supplier<T> calls) {
    Optional<T> result = attempt(calls);
    while (result.isEmpty()) {
      recover();
      result = attempt(calls);
    }
    return result.get();
  }

  boolean isDue() {
    return folder != null && shardGroup.hasLostOwners();
  }

  void save(Path to) {
    repeatAfterLoss(
        () -> {
          shardGroup.runGuarded(() -> checkpointer.saveTogether(to, step.getAsLong()));
          return true;
        });
    remember(to);
  }

  boolean load(Path from, boolean resumes) {
    boolean found = repeatAfterLoss(() -> shardGroup.guard(() -> checkpointer.load(from, resumes)));
    if (found) {
      remember(from);
      undoneStep = 0;
    }
    return found;
  }

  private void remember(Path path) {
    folder = path;
    checkpointStep = step.getAsLong();
  }

  /** From now on a loss is an error unless it undoes no step, since training is over. */
  void keepSteps() {
    folder = checkpointStep == step.getAsLong() ? folder : null;
  }

  /** Shards the last checkpoint among the survivors. It starts again if another is lost. */
  void recover() {
    Path from = requireNonNull(folder);
    long before = step.getAsLong();
    List<Integer> owners = shardGroup.ranks();
    do {
      shardGroup.dropLostOwners();
    } while (attempt(() -> shardGroup.guard(() -> reload(from, before, owners))).isEmpty());
    remember(from);
    undoneStep = Math.max(undoneStep, before);
    if (shardGroup.isLeader()) {
      LOG.warn(
          "The sharded model has lost ranks {} at step {}; ranks {} go on from step {} of {}",
          lostOf(owners),
          before,
          shardGroup.ranks(),
          checkpointStep,
          from);
    }
  }

  private List<Integer> lostOf(List<Integer> owners) {
    return owners.stream().filter(rank -> !shardGroup.ranks().contains(rank)).toList();
  }

  private boolean reload(Path from, long before, List<Integer> owners) {
    reallocate.run();
    String problem;
    try {
      // A save that the loss has interrupted may be complete.
      if (checkpointer.load(from, false)
          && step.getAsLong() >= checkpointStep
          && step.getAsLong() <= before) {
        return true;
      }
      problem = from + " no longer has that of step " + checkpointStep + " as its newest";
    } catch (CheckpointException | UncheckedIOException e) {
      problem = String.valueOf(e.getMessage());
    }
    throw shardGroup.fail(
        String.format(
            Locale.ROOT,
            "the group has gone on without ranks %s, and the others cannot load the last checkpoint"
                + " (%s); to go on after a loss, save to a folder that all workers share",
            lostOf(owners),
            problem));
  }

  /**
   * Keeps a program that has left its training loop from taking an earlier checkpoint for the
   * result.
   */
  void requireStepsRedone() {
    if (step.getAsLong() < undoneStep) {
      throw new GroupLostException(
          String.format(
              Locale.ROOT,
              "%s: a lost worker took the model back from step %d to a checkpoint, and it is closed"
                  + " at step %d, so it lacks some training; run the job again to resume, and loop"
                  + " by step() or epoch()",
              shardGroup.title(),
              undoneStep,
              step.getAsLong()));
    }
  }
}
