package io.gradwire.training.internal.checkpoint;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.NavigableSet;
import java.util.Optional;
import java.util.SortedMap;
import java.util.SortedSet;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Predicate;

/**
 * The checkpoints in all members' folders taken together, and the choice of the one to resume from.
 * Every member makes the same choice from the same listings.
 */
public final class CheckpointInventory {
  /** Decides whether the files of some ranks hold the full model. */
  public interface Coverage {
    boolean holdsModel(Collection<Integer> ranks, int members);
  }

  /** For each checkpoint, newest first: the members that see each rank's file. */
  private final SortedMap<CheckpointId, SortedMap<Integer, SortedSet<Integer>>> readers =
      new TreeMap<>(Comparator.reverseOrder());

  private final SortedSet<CheckpointId> sealed = new TreeSet<>();
  private final Coverage coverage;

  /** {@code listings} has the files that each member sees. */
  public CheckpointInventory(
      Map<Integer, ? extends Collection<CheckpointFileName>> listings, Coverage coverage) {
    this.coverage = coverage;
    listings.forEach(
        (member, files) -> {
          for (CheckpointFileName file : files) {
            if (file.isSeal()) {
              sealed.add(file.id());
            } else {
              readers
                  .computeIfAbsent(file.id(), id -> new TreeMap<>())
                  .computeIfAbsent(file.rank(), rank -> new TreeSet<>())
                  .add(member);
            }
          }
        });
  }

  /** Every checkpoint of which there is a file, newest first. */
  public List<CheckpointId> checkpoints() {
    return List.copyOf(readers.keySet());
  }

  /** For each rank whose file is there, the members that see it. */
  public SortedMap<Integer, SortedSet<Integer>> readers(CheckpointId id) {
    return readers.getOrDefault(id, new TreeMap<>());
  }

  public boolean isComplete(CheckpointId id) {
    return readers(id).size() >= id.members();
  }

  private boolean holdsModel(CheckpointId id) {
    return isComplete(id) || coverage.holdsModel(readers(id).keySet(), id.members());
  }

  /** The checkpoints to consider: all but the unsealed ones that do not hold the full model. */
  private List<CheckpointId> candidates() {
    List<CheckpointId> usable = filter(id -> sealed.contains(id) || holdsModel(id));
    // The first release wrote no seals, so only the user can know whether these were finished.
    return usable.isEmpty() ? filter(id -> !id.attempt().isKnown()) : usable;
  }

  private List<CheckpointId> filter(Predicate<CheckpointId> test) {
    return readers.keySet().stream().filter(test).toList();
  }

  /**
   * Chooses the newest checkpoint. But if a crash interrupted its save and the previous one is
   * complete, it chooses that, from which the same workers resume exactly.
   */
  public Optional<CheckpointId> choose() {
    List<CheckpointId> interrupted = new ArrayList<>();
    for (CheckpointId id : candidates()) {
      if (sealed.contains(id) || isComplete(id)) {
        boolean fallsBack =
            isComplete(id)
                && interrupted.stream().allMatch(later -> later.members() == id.members());
        return Optional.of(interrupted.isEmpty() || fallsBack ? id : interrupted.get(0));
      }
      // A crash ends an attempt, so it interrupts at most one save of that attempt.
      if (interrupted.stream().anyMatch(later -> later.attempt().equals(id.attempt()))) {
        break;
      }
      interrupted.add(id);
    }
    return interrupted.stream().findFirst();
  }

  /**
   * The checkpoints that a resume from the chosen one supersedes: that one, newer ones, and
   * unusable remains of interrupted saves.
   */
  public List<CheckpointId> replacedBy(CheckpointId chosen) {
    return filter(
        id ->
            id.attempt().mayShareRun(chosen.attempt())
                && (id.compareTo(chosen) >= 0 || !(sealed.contains(id) || holdsModel(id))));
  }

  /** The checkpoints of other runs than the chosen one's. */
  public List<CheckpointId> ofOtherRuns(CheckpointId chosen) {
    return candidates().stream().filter(id -> !id.attempt().mayShareRun(chosen.attempt())).toList();
  }

  /**
   * The checkpoints whose progress a resume from the chosen one, with this lineage, would discard.
   */
  public List<CheckpointId> conflicts(CheckpointId chosen, RunLineage lineage) {
    return candidates().stream()
        .filter(id -> id.compareTo(chosen) < 0 && lineage.conflictsWith(id, chosen.step()))
        .filter(id -> chosen.attempt().isKnown())
        .toList();
  }

  /** Describes a checkpoint's files, and the ranks that see them, for an error message. */
  public String describe(CheckpointId id) {
    SortedMap<Integer, SortedSet<Integer>> files = readers(id);
    NavigableSet<Integer> members = new TreeSet<>();
    files.values().forEach(members::addAll);
    String name = id.file(files.firstKey()).name();
    return (files.size() == 1 ? name : name.replaceFirst("rank-\\d+", "rank-*"))
        + (members.size() == 1 ? " on rank " + members.first() : " on ranks " + members);
  }
}
