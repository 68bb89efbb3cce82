package io.gradwire.training.internal.checkpoint;

import io.gradwire.compress.CheckpointException;
import io.gradwire.internal.call.CheckpointWrittenVote;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.function.ObjLongConsumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Saves and restores checkpoints for replicas, shards and pipelines. Each rank writes one file to a
 * folder, which may be shared or local to each machine.
 *
 * <p>A save has three phases: the ranks write their files, count how many have done so, and then
 * <i>seal</i> the checkpoint with a marker file. Shards and stages are useless alone, so their
 * ranks count in a group call. A replica's file holds the full model, so its save waits for no
 * other rank, and is counted in the next round.
 */
public final class GroupCheckpointer {
  private static final Logger LOG = LoggerFactory.getLogger(GroupCheckpointer.class);

  /** Stores a model's lineage where a joiner will receive it. */
  public interface LineageStore {
    RunLineage lineage();

    /** Every member calls it with the same lineage. */
    void setLineage(RunLineage lineage);

    static LineageStore inMemory(RunLineage first) {
      return new LineageStore() {
        private RunLineage own = first;

        @Override
        public RunLineage lineage() {
          return own;
        }

        @Override
        public void setLineage(RunLineage lineage) {
          own = lineage;
        }
      };
    }
  }

  private final ReplicaGroup world;
  private final CheckpointContents state;
  private final LineageStore lineageStore;
  private final CheckpointRetention retention = new CheckpointRetention();
  private final CheckpointFolderLocks locks;
  private final Runnable unlock;
  private boolean used;

  /** The checkpoint that {@link #saveTogether} last began. */
  private @Nullable CheckpointId lastBegun;

  private @Nullable Path warnedFolder;

  public GroupCheckpointer(
      ReplicaGroup world, CheckpointContents state, LineageStore lineageStore) {
    this.world = world;
    this.state = state;
    this.lineageStore = lineageStore;
    WorkerContext context = world.workerContext();
    locks =
        new CheckpointFolderLocks(
            world.rank(), context.settings().transport().peerTimeout(), context.isRetry());
    unlock = locks::releaseAll;
    context.onClose(unlock);
  }

  /** Keeps the lineage in memory, for a group that has no joiners. */
  public GroupCheckpointer(ReplicaGroup world, CheckpointContents state, RunLineage first) {
    this(world, state, LineageStore.inMemory(first));
  }

  public RunLineage lineage() {
    return lineageStore.lineage();
  }

  /** The lineage, after which the locks are named from now on. */
  private RunLineage currentLineage() {
    RunLineage lineage = lineageStore.lineage();
    if (!used) {
      used = true;
      // An evicted worker may hold a lock from before the model was attached again.
      locks.addOwn(lineage.ancestors().keySet());
    }
    locks.setAttempt(lineage.attempt());
    return lineage;
  }

  /** Shards and stages each have a lineage of their own until they first save or resume. */
  private List<RunLineage> gatherLineages(CallSignature call) {
    List<RunLineage> all =
        world.gather(call, currentLineage().encode()).values().stream()
            .map(CheckpointRestorer::decodeLineage)
            .toList();
    locks.addOwn(all.stream().map(RunLineage::attempt).toList());
    return all;
  }

  private void setLineage(RunLineage lineage) {
    lineageStore.setLineage(lineage);
    used = true;
    locks.setAttempt(lineage.attempt());
  }

  /** The vote that the rounds must carry to count the ranks that have called {@link #save}. */
  public CheckpointWrittenVote vote() {
    return retention;
  }

  /**
   * Writes this rank's file without waiting for the others. Returns false, without writing, if this
   * worker is not currently a member.
   */
  public boolean save(Path path, long step) {
    CheckpointFolder folder = new CheckpointFolder(path);
    RunLineage lineage = currentLineage();
    CheckpointId id =
        new CheckpointId(
            lineage.attempt(), step, state.isSingleFile() ? 1 : world.members().size());
    boolean written = false;
    try {
      locks.lock(path);
      List<CheckpointFileName> before = folder.list();
      written = write(folder, id, lineage);
      if (written) {
        cleanUp(folder, before, id, lineage);
      }
    } finally {
      if (!written) {
        retention.onWriteFailed(folder);
      }
      if (state.isSingleFile()) {
        retention.onVotesCounted(1, 0);
      }
    }
    return written;
  }

  /**
   * Saves on all ranks. If any rank cannot write its file, it fails on every rank and leaves no
   * file.
   */
  public void saveTogether(Path path, long step) {
    CallSignature call = CallSignature.of("save").with(SignatureField.SAVED_STEP, step);
    CheckpointFolder folder = new CheckpointFolder(path);
    List<RunLineage> all = gatherLineages(call);
    RunLineage first = all.get(0);
    CheckpointId last = lastBegun;
    // Start a new attempt if this step was saved before. Replacing its files one by one would mix
    // two saves after a crash.
    RunLineage lineage =
        last != null && last.attempt().equals(first.attempt()) && last.step() >= step
            ? first.next(List.of(last), first.attempt().nonce())
            : first;
    setLineage(lineage);
    CheckpointId id = new CheckpointId(lineage.attempt(), step, all.size());
    lastBegun = id;
    List<CheckpointFileName> before = new ArrayList<>();
    try {
      world.runOnAllRanks(
          call,
          () -> {
            locks.lock(path);
            before.addAll(folder.list());
            write(folder, id, lineage);
          });
    } catch (CheckpointException | UncheckedIOException onEveryRank) {
      folder.delete(id);
      throw onEveryRank;
    }
    cleanUp(folder, before, id, lineage);
    retention.onVotesCounted(id.members(), 0);
  }

  private boolean write(CheckpointFolder folder, CheckpointId id, RunLineage lineage) {
    CheckpointFileName file = id.file(world.rank());
    return state.write(
        folder.resolve(file), out -> CheckpointRestorer.putHeader(out, file, world.job(), lineage));
  }

  private void cleanUp(
      CheckpointFolder folder,
      List<CheckpointFileName> before,
      CheckpointId id,
      RunLineage lineage) {
    retention.onWritten(folder, before, id, lineage);
    folder.deleteTemporaries(file -> isAbandoned(file, id));
    Optional<CheckpointFileName> other = findConflict(before, lineage, id.step());
    if (other.isPresent() && !folder.path().equals(warnedFolder)) {
      warnedFolder = folder.path();
      LOG.warn(
          "This run has not resumed from {}, and leaves it there. To resume from that folder, move"
              + " the files of one of the two runs elsewhere",
          folder.resolve(other.get()));
    }
  }

  /**
   * Whether no worker can still be writing a temporary file, now that this one has written a
   * checkpoint.
   */
  private boolean isAbandoned(CheckpointFileName file, CheckpointId written) {
    CheckpointId id = file.id();
    if (!id.attempt().equals(written.attempt())) {
      return id.attempt().run() == written.attempt().run() && id.step() <= written.step();
    }
    // Under ssp and async, other workers may still be saving an earlier step.
    return id.step() < written.step() && (!state.isSingleFile() || file.rank() == world.rank());
  }

  private static Optional<CheckpointFileName> findConflict(
      Collection<CheckpointFileName> files, RunLineage lineage, long step) {
    return files.stream()
        .filter(file -> !file.isSeal() && lineage.conflictsWith(file.id(), step))
        .max(Comparator.comparingLong(file -> file.id().step()));
  }

  /**
   * Every member calls it. Returns false if no rank has a checkpoint.
   *
   * @param resumes whether the job takes the folder as its own, and does not only read from it
   */
  public boolean load(Path path, boolean resumes) {
    retention.close();
    if (resumes) {
      CallSignature call = CallSignature.of("restore");
      gatherLineages(call);
      world.runOnAllRanks(call, () -> locks.lock(path));
    }
    CheckpointFolder folder = new CheckpointFolder(path);
    Optional<CheckpointRestorer.Restored> restored =
        new CheckpointRestorer(world, state, folder).restore();
    restored.ifPresent(
        from -> {
          retention.onResumed(folder, from.inventory(), from.id());
          setLineage(from.next());
        });
    return restored.isPresent();
  }

  /**
   * Takes the place of {@link #load} for a worker that has got the state of a running group.
   *
   * @param stopGroup is given the reason and the checkpoint's step, if that is further on than the
   *     group. Such a group would export a model without that work. A checkpoint with less work
   *     than the group has done never stops it.
   * @throws CheckpointException if its folder holds work that the group has not gone on from
   */
  public void loadAsJoiner(
      Path path, boolean resumes, long groupStep, ObjLongConsumer<String> stopGroup) {
    CheckpointFolder folder = new CheckpointFolder(path);
    Optional<CheckpointFileName> other = findConflict(folder.list(), currentLineage(), groupStep);
    if (other.isPresent()) {
      String reason =
          String.format(
              Locale.ROOT,
              "rank %d has %s, but the running group is at step %d and has not resumed from that"
                  + " checkpoint; to go on from it, stop all workers, remove what the group has"
                  + " saved, and start this worker first; to join the group, move it elsewhere",
              world.rank(),
              folder.resolve(other.get()),
              groupStep);
      long step = other.get().id().step();
      // A group that has restored a checkpoint may have read it from a job that has since gone on.
      if (step > groupStep && (resumes || lineage().ancestors().isEmpty())) {
        stopGroup.accept(reason, step);
      }
      throw new CheckpointException(reason);
    }
    if (resumes) {
      locks.lockUnchecked(path);
    }
  }

  /** Seals a last save, which no round has counted, and unlocks the folders. */
  public void close() {
    retention.close();
    locks.releaseAll();
    world.workerContext().returnTransport(unlock);
  }
}
