package io.gradwire.workloads.internal.soak;

import io.gradwire.training.internal.checkpoint.CheckpointFile;
import io.gradwire.training.internal.checkpoint.CheckpointFolder;
import io.gradwire.training.internal.checkpoint.CheckpointId;
import io.gradwire.training.internal.checkpoint.CheckpointInventory;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.Set;

/** Looks at the workers' folders while they save, for a complete checkpoint that has been lost. */
public final class CheckpointWatch {
  private final Path folders;
  private final int workers;
  private long newestStep = -1;
  private long completed;

  public CheckpointWatch(Path folders, int workers) {
    this.folders = folders;
    this.workers = workers;
  }

  static Path folderOf(Path folders, int rank) {
    return folders.resolve("rank-" + rank);
  }

  /** How many checkpoints it has seen complete. */
  public long completed() {
    return completed;
  }

  /** Gives a finding if a restart would not get as far as it would have at an earlier look. */
  public Optional<String> look() {
    Map<Integer, Set<CheckpointFile>> listings = list();
    // Only two equal listings show what the folders held at one instant.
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
    completed += complete > newestStep ? 1 : 0;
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
