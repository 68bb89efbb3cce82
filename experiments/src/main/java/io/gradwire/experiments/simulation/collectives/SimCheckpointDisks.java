package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.experiments.invariants.CheckpointLossDetector;
import io.gradwire.training.internal.checkpoint.CheckpointFileName;
import io.gradwire.training.internal.checkpoint.CheckpointId;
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
import java.util.SplittableRandom;

/**
 * Simulates the disks of a job whose workers save after every step, and checks that the newest
 * complete checkpoint is never lost. In half of all jobs the workers share one disk. One machine's
 * saves fail half of the time, several in a row.
 */
final class SimCheckpointDisks {
  private static final RunLineage LINEAGE = RunLineage.start(1, 1);
  private static final int FAILURES_IN_A_ROW = 4;

  private final boolean sharesDisk;
  private final int failingMachine;
  private final int failurePhase;
  private final Map<Integer, Disk> disks = new HashMap<>();
  private final Map<CheckpointId, Set<Integer>> writers = new HashMap<>();
  private final CheckpointLossDetector detector = new CheckpointLossDetector();

  SimCheckpointDisks(int machines, SplittableRandom random) {
    sharesDisk = random.nextBoolean();
    failingMachine = random.nextInt(machines);
    failurePhase = random.nextInt(2 * FAILURES_IN_A_ROW);
  }

  /**
   * Simulates one worker's save. The disk survives a restart of the worker, but {@code retention},
   * its knowledge of the other workers' saves, does not.
   */
  void save(int machine, CheckpointRetention retention, long step, List<Integer> members) {
    Disk disk = disks.computeIfAbsent(sharesDisk ? 0 : machine, key -> new Disk());
    if (machine == failingMachine && (step + failurePhase) / FAILURES_IN_A_ROW % 2 == 0) {
      retention.onWriteFailed(disk);
      return;
    }
    CheckpointId id = new CheckpointId(LINEAGE.attempt(), step, members.size());
    Collection<CheckpointFileName> before = disk.list();
    disk.files.add(id.file(machine));
    Set<Integer> savedBy = writers.computeIfAbsent(id, key -> new HashSet<>());
    savedBy.add(machine);
    if (savedBy.containsAll(members)) {
      detector.onComplete(step);
    }
    retention.onWritten(disk, before, id, LINEAGE);
    Map<Integer, Set<CheckpointFileName>> listings = new HashMap<>();
    disks.forEach((number, each) -> listings.put(number, each.files));
    detector.findLoss(listings).ifPresent(finding -> check(false, "%s", finding));
  }

  /** Compared by identity, since a worker remembers its saves by their store. */
  private static final class Disk implements CheckpointStore {
    final Set<CheckpointFileName> files = new LinkedHashSet<>();

    @Override
    public Collection<CheckpointFileName> list() {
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
