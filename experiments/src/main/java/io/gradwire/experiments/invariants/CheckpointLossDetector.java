package io.gradwire.experiments.invariants;

import io.gradwire.training.internal.checkpoint.CheckpointFile;
import io.gradwire.training.internal.checkpoint.CheckpointId;
import io.gradwire.training.internal.checkpoint.CheckpointInventory;
import java.util.Map;
import java.util.Optional;
import java.util.Set;

/** Checks, from listings of a job's folders, that its newest complete checkpoint is never lost. */
public final class CheckpointLossDetector {
  private long newestStep = -1;
  private long completedCount;

  /** The number of complete checkpoints seen so far. */
  public long completedCount() {
    return completedCount;
  }

  /** Records that every member has saved this step, which a listing may never show. */
  public void onComplete(long step) {
    if (step > newestStep) {
      newestStep = step;
      completedCount++;
    }
  }

  /** Returns a finding if a restart would resume from before the newest complete checkpoint. */
  public Optional<String> findLoss(Map<Integer, Set<CheckpointFile>> listings) {
    CheckpointInventory inventory = new CheckpointInventory(listings, (ranks, members) -> true);
    long complete =
        inventory.checkpoints().stream()
            .filter(inventory::isComplete)
            .mapToLong(CheckpointId::step)
            .max()
            .orElse(-1);
    if (Math.min(complete, inventory.choose().map(CheckpointId::step).orElse(-1L)) < newestStep) {
      return Optional.of("the complete checkpoint of round " + newestStep + " is lost");
    }
    onComplete(complete);
    return Optional.empty();
  }
}
