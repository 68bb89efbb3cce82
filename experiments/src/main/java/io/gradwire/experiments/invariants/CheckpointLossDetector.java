package io.gradwire.experiments.invariants;

import io.gradwire.training.internal.checkpoint.CheckpointFileName;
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

  /**
   * Records the newest checkpoint that has a file for each member. That proves it complete only if
   * the workers confirm their last round before they save.
   */
  public void inferComplete(Map<Integer, Set<CheckpointFileName>> listings) {
    onComplete(newestComplete(inventoryOf(listings)));
  }

  /** Returns a finding if a restart would resume from before the newest complete checkpoint. */
  public Optional<String> findLoss(Map<Integer, Set<CheckpointFileName>> listings) {
    CheckpointInventory inventory = inventoryOf(listings);
    long chosen = inventory.choose().map(CheckpointId::step).orElse(-1L);
    return Math.min(newestComplete(inventory), chosen) < newestStep
        ? Optional.of("the complete checkpoint of round " + newestStep + " is lost")
        : Optional.empty();
  }

  private static CheckpointInventory inventoryOf(Map<Integer, Set<CheckpointFileName>> listings) {
    return new CheckpointInventory(listings, (ranks, members) -> true);
  }

  private static long newestComplete(CheckpointInventory inventory) {
    return inventory.checkpoints().stream()
        .filter(inventory::isComplete)
        .mapToLong(CheckpointId::step)
        .max()
        .orElse(-1);
  }
}
