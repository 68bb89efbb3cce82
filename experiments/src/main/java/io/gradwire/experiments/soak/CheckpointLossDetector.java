package io.gradwire.experiments.soak;

import io.gradwire.training.internal.checkpoint.CheckpointFile;
import io.gradwire.training.internal.checkpoint.CheckpointFolder;
import io.gradwire.training.internal.checkpoint.CheckpointId;
import io.gradwire.training.internal.checkpoint.CheckpointInventory;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.Set;

/**
 * Polls the soak workers' checkpoint folders while they save, to detect the loss of a complete
 * checkpoint.
 */
public final class CheckpointLossDetector {
  private final Path folders;
  private final int workers;
  private long newestStep = -1;
  private long completedCount;

  public CheckpointLossDetector(Path folders, int workers) {
    this.folders = folders;
    this.workers = workers;
  }

  static Path folderOf(Path folders, int rank) {
    return folders.resolve("rank-" + rank);
  }

  /** The number of complete checkpoints seen so far. */
  public long completedCount() {
    return completedCount;
  }

  /**
   * Returns a finding if a restart would now resume from an earlier step than at a previous check.
   */
  public Optional<String> check() {
    Map<Integer, Set<CheckpointFile>> listings = list();
    // A listing is not atomic, so trust it only if a second one is equal.
    if (!listings.equals(list())) {
      return Optional.empty();
    }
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
    completedCount += complete > newestStep ? 1 : 0;
    newestStep = complete;
    return Optional.empty();
  }

  private Map<Integer, Set<CheckpointFile>> list() {
    Map<Integer, Set<CheckpointFile>> listings = new HashMap<>();
    for (int rank = 0; rank < workers; rank++) {
      listings.put(rank, Set.copyOf(new CheckpointFolder(folderOf(folders, rank)).list()));
    }
    return listings;
  }
}
