package io.gradwire.training.internal.checkpoint;

import io.gradwire.internal.call.CheckpointWrittenVote;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Seals a worker's checkpoints, and deletes those that later ones have superseded.
 *
 * <p>A store keeps the newest checkpoint, the one before it, and the newest that is
 * <i>complete</i>, which means that every member has written its file. Of the rest, only ancestors
 * are deleted, and only if they are older than that complete one or known to be incomplete. So a
 * worker that has missed some saves deletes too little, and never too much.
 *
 * <p>It is thread-safe, since the rounds may run on another thread than the saves.
 */
public final class CheckpointRetention implements CheckpointWrittenVote {
  /** Bounds the histories, since a program may give every save a new folder. */
  private static final int MAX_STORES = 64;

  /** What this worker knows of one store. */
  private static final class History {
    final Set<CheckpointId> incomplete = new HashSet<>();
    @Nullable CheckpointId previous;
    @Nullable CheckpointId complete;

    boolean isReplaced(CheckpointId old) {
      return !old.equals(previous)
          && !old.equals(complete)
          && (incomplete.contains(old) || (complete != null && old.compareTo(complete) < 0));
    }
  }

  /** A save that this worker has written, and that no round has counted yet. */
  private record OpenSave(CheckpointStore store, CheckpointId id) {}

  private final Map<CheckpointStore, History> histories = new LinkedHashMap<>(16, 0.75f, true);
  private final List<OpenSave> open = new ArrayList<>();
  private final Set<CheckpointStore> failed = new HashSet<>();
  private boolean voting;

  private History historyOf(CheckpointStore store) {
    History history = histories.computeIfAbsent(store, unused -> new History());
    if (histories.size() > MAX_STORES) {
      histories.remove(histories.keySet().iterator().next());
    }
    return history;
  }

  /** Records that the group has resumed from the chosen checkpoint. */
  public synchronized void onResumed(
      CheckpointStore store, CheckpointInventory inventory, CheckpointId chosen) {
    History history = historyOf(store);
    history.previous = chosen;
    history.complete = null;
    for (CheckpointId id : inventory.checkpoints()) {
      if (!inventory.isComplete(id)) {
        history.incomplete.add(id);
      } else if (history.complete == null && id.attempt().run() == chosen.attempt().run()) {
        history.complete = id;
      }
    }
  }

  /**
   * Records that this worker has written its file, and deletes superseded checkpoints. That file,
   * alone or with the others' files, must hold the full model.
   *
   * @param before what the store held when the save began
   */
  public synchronized void onWritten(
      CheckpointStore store,
      Collection<CheckpointFileName> before,
      CheckpointId id,
      RunLineage lineage) {
    History history = historyOf(store);
    List<CheckpointId> present = before.stream().map(CheckpointFileName::id).distinct().toList();
    history.incomplete.retainAll(present);
    if (history.complete == null) {
      history.complete = newestCompleteAncestor(before, lineage);
    }
    for (CheckpointId old : present) {
      if (old.attempt().isKnown()
          && lineage.includes(old)
          && old.compareTo(id) < 0
          && !id.equals(history.previous)
          && history.isReplaced(old)) {
        store.delete(old);
      }
    }
    failed.remove(store);
    OpenSave save = new OpenSave(store, id);
    if (!open.contains(save)) {
      open.add(save);
    }
  }

  /**
   * A model that is attached again has no history, but its store may show that an ancestor is
   * complete.
   */
  private static @Nullable CheckpointId newestCompleteAncestor(
      Collection<CheckpointFileName> files, RunLineage lineage) {
    CheckpointInventory inventory =
        new CheckpointInventory(Map.of(0, files), (ranks, members) -> false);
    return inventory.checkpoints().stream()
        .filter(id -> !id.attempt().equals(lineage.attempt()) && lineage.includes(id))
        .filter(inventory::isComplete)
        .findFirst()
        .orElse(null);
  }

  /** Records that this worker could not write its file. */
  public synchronized void onWriteFailed(CheckpointStore store) {
    if (failed.size() < MAX_STORES) {
      failed.add(store);
    }
  }

  @Override
  public synchronized boolean castVote() {
    voting = true;
    return !open.isEmpty() && failed.isEmpty();
  }

  @Override
  public synchronized void onVotesCounted(int savers, int others) {
    for (OpenSave save : open) {
      History history = historyOf(save.store);
      history.previous = save.id;
      if (savers == save.id.members() && others == 0) {
        history.complete = save.id;
      } else if (others > 0) {
        history.incomplete.add(save.id);
      }
      seal(save);
    }
    open.clear();
    failed.clear();
    voting = false;
  }

  /** A checkpoint of one file needs no seal to show that it is complete. */
  private static void seal(OpenSave save) {
    if (save.id.members() > 1) {
      save.store.seal(save.id);
    }
  }

  /** Seals the last saves, unless the round after them has failed. */
  public synchronized void close() {
    if (!voting) {
      open.forEach(CheckpointRetention::seal);
    }
    open.clear();
  }
}
