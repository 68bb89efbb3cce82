package io.gradwire.experiments.simulation.collectives;

import io.gradwire.experiments.simulation.world.InvariantViolation;
import io.gradwire.training.internal.checkpoint.CheckpointFile;
import io.gradwire.training.internal.checkpoint.CheckpointId;
import io.gradwire.training.internal.checkpoint.CheckpointInventory;
import io.gradwire.training.internal.checkpoint.CheckpointRetention;
import io.gradwire.training.internal.checkpoint.CheckpointStore;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Simulates the disks of a job whose workers save after every step, and checks that the newest
 * complete checkpoint is never lost. In half of all jobs the workers share one disk. One machine's
 * saves fail half of the time, several in a row.
 */
final class CheckpointChecker {
  private static final RunLineage LINEAGE = RunLineage.start(1, 1);
  private static final int FAILURES_IN_A_ROW = 4;

  private final JobScenario scenario;
  private final Map<Integer, Disk> disks = new HashMap<>();
  private final Map<CheckpointId, Set<Integer>> writers = new HashMap<>();
  private @Nullable CheckpointId newestComplete;

  CheckpointChecker(JobScenario scenario) {
    this.scenario = scenario;
  }

  /**
   * Simulates one worker's save. The disk survives a restart of the worker, but {@code retention},
   * its knowledge of the other workers' saves, does not.
   */
  void save(int machine, CheckpointRetention retention, long step, List<Integer> members) {
    Disk disk = disks.computeIfAbsent(scenario.rounds() % 2 == 0 ? 0 : machine, key -> new Disk());
    if (machine == scenario.rounds() % scenario.size()
        && (step + scenario.rounds()) / FAILURES_IN_A_ROW % 2 == 0) {
      retention.onWriteFailed(disk);
      return;
    }
    CheckpointId id = new CheckpointId(LINEAGE.attempt(), step, members.size());
    Collection<CheckpointFile> before = disk.list();
    disk.files.add(id.file(machine));
    Set<Integer> savedBy = writers.computeIfAbsent(id, key -> new HashSet<>());
    savedBy.add(machine);
    if (savedBy.containsAll(members) && (newestComplete == null || step > newestComplete.step())) {
      newestComplete = id;
    }
    retention.onWritten(disk, before, id, LINEAGE);
    requireResumable();
  }

  private void requireResumable() {
    CheckpointId newest = newestComplete;
    if (newest != null) {
      Map<Integer, Collection<CheckpointFile>> listings = new HashMap<>();
      disks.forEach((machine, disk) -> listings.put(machine, disk.files));
      CheckpointInventory inventory = new CheckpointInventory(listings, (ranks, members) -> true);
      InvariantViolation.check(
          inventory.isComplete(newest) && inventory.choose().orElseThrow().step() >= newest.step(),
          () -> "the complete checkpoint of step " + newest.step() + " is lost");
    }
  }

  private static final class Disk implements CheckpointStore {
    final Set<CheckpointFile> files = new LinkedHashSet<>();

    @Override
    public Collection<CheckpointFile> list() {
      return List.copyOf(files);
    }

    @Override
    public void seal(CheckpointId id) {
      files.add(id.seal());
    }

    @Override
    public void delete(CheckpointId id) {
      files.removeIf(file -> file.id().equals(id));
    }
  }
}
