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
 * The checkpoints that the members' folders hold between them, and the one to resume from. Every
 * member makes the same choice from the same listings.
 */
public final class CheckpointInventory {
  /** Says whether some ranks' files of a checkpoint hold the whole model. */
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
      Map<Integer, ? extends Collection<CheckpointFile>> listings, Coverage coverage) {
    this.coverage = coverage;
    listings.forEach(
        (member, files) -> {
          for (CheckpointFile file : files) {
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

  /** Leaves out what crashes have left of saves, where that holds no model. */
  private List<CheckpointId> candidates() {
    List<CheckpointId> some = where(id -> sealed.contains(id) || holdsModel(id));
    // The first release wrote no seals, so only the user can tell whether these were finished.
    return some.isEmpty() ? where(id -> !id.attempt().isKnown()) : some;
  }

  private List<CheckpointId> where(Predicate<CheckpointId> test) {
    return readers.keySet().stream().filter(test).toList();
  }

  /**
   * The newest checkpoint. But if a crash has cut its save short and the one before is complete, it
   * is that one, from which the same workers go on exactly.
   */
  public Optional<CheckpointId> choose() {
    List<CheckpointId> cutShort = new ArrayList<>();
    for (CheckpointId id : candidates()) {
      if (sealed.contains(id) || isComplete(id)) {
        boolean fallsBack =
            isComplete(id) && cutShort.stream().allMatch(later -> later.members() == id.members());
        return Optional.of(cutShort.isEmpty() || fallsBack ? id : cutShort.get(0));
      }
      // One crash ends an attempt, so it cuts no more than one save short.
      if (cutShort.stream().anyMatch(later -> later.attempt().equals(id.attempt()))) {
        break;
      }
      cutShort.add(id);
    }
    return cutShort.stream().findFirst();
  }

  /** What a resume from the chosen checkpoint replaces: that one, and the saves cut short since. */
  public List<CheckpointId> replacedBy(CheckpointId chosen) {
    return where(
        id ->
            id.attempt().mayShareRun(chosen.attempt())
                && (id.compareTo(chosen) >= 0 || !(sealed.contains(id) || holdsModel(id))));
  }

  /** The checkpoints of other runs than the chosen one's. */
  public List<CheckpointId> ofOtherRuns(CheckpointId chosen) {
    return candidates().stream().filter(id -> !id.attempt().mayShareRun(chosen.attempt())).toList();
  }

  /** The checkpoints whose work a resume from the chosen one, of this lineage, would pass over. */
  public List<CheckpointId> conflicts(CheckpointId chosen, RunLineage lineage) {
    return candidates().stream()
        .filter(id -> id.compareTo(chosen) < 0 && lineage.conflictsWith(id, chosen.step()))
        .filter(id -> chosen.attempt().isKnown())
        .toList();
  }

  /** Names a checkpoint's files, and who sees them. */
  public String describe(CheckpointId id) {
    SortedMap<Integer, SortedSet<Integer>> files = readers(id);
    NavigableSet<Integer> members = new TreeSet<>();
    files.values().forEach(members::addAll);
    String name = id.file(files.firstKey()).name();
    return (files.size() == 1 ? name : name.replaceFirst("rank-\\d+", "rank-*"))
        + (members.size() == 1 ? " on rank " + members.first() : " on ranks " + members);
  }
}
