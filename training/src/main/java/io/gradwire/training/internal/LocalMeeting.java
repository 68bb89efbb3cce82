package io.gradwire.training.internal;

import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import io.gradwire.training.internal.local.LocalState;
import io.gradwire.training.internal.local.MeetingNote;
import io.gradwire.training.internal.local.MeetingNote.Frozen;
import java.util.Locale;
import java.util.Optional;
import java.util.SortedMap;
import java.util.TreeMap;

/** The barrier that ends a sync under local updates. The workers check that their shared weights are equal, and agree on the step, the frozen parts, and whether an epoch ends. */
final class LocalMeeting {

  private final Member world;
  private final ModelState model;
  private final WorkerWeights own;
  private final LocalState state;
  private final Runnable pickUp;

  /** Whether this worker joined the group during the current sync. */
  private boolean moved;

  private boolean isNew;

  /** Whether any worker has joined since the last sync, so that the workers' steps may differ. */
  private volatile boolean hadJoiner;

  /** Whether the current sync is part of this worker's save. */
  private boolean saves;

  private boolean othersSave;

  /** {@code adoptGroupState} runs after each call in which this worker may have joined. */
  LocalMeeting(
      Member world, ModelState model, WorkerWeights own, LocalState state, Runnable pickUp) {
    this.world = world;
    this.model = model;
    this.own = own;
    this.state = state;
    this.pickUp = pickUp;
  }

  /** Called when the worker starts a sync. */
  void begin() {
    moved = world.view().isJoining();
  }

  /** Called when the worker has adopted the state of a running group. */
  void entered() {
    moved = true;
    isNew = true;
  }

  /** Called after every round, on the thread that ran it. */
  void roundFinished(Round round) {
    if (!round.joined().isEmpty()) {
      hadJoiner = true;
    }
  }

  /** Runs a sync that is part of a save. */
  void forSave(Runnable sync) {
    saves = true;
    try {
      sync.run();
    } catch (MismatchException e) {
      throw new MismatchException("cannot save: " + e.getMessage());
    } finally {
      saves = false;
    }
  }

  /** Called when other workers have made steps while this one waits. A save fails instead of waiting for them, since they may never save, and the ranks would then take turns to train. */
  void othersStepped() {
    if (saves && !hadJoiner) {
      MismatchException failure =
          new MismatchException(
              String.format(
                  Locale.ROOT,
                  "rank %d has called save at step %d, but the others train on; under local"
                      + " updates, call save on every rank at the same step, or after sync or the"
                      + " end of an epoch",
                  world.rank(),
                  model.step()));
      world.abandon(failure);
      throw failure;
    }
  }

  /** Whether the others came to the last barrier only to save, and this worker did not. */
  boolean wasOthersSave() {
    return othersSave && !saves && !moved;
  }

  /** Waits for all workers. Returns whether the group ends an epoch. */
  boolean conclude(boolean endsEpoch) {
    SortedMap<Integer, MeetingNote> notes;
    do {
      notes = gather(endsEpoch);
    } while (!MeetingNote.frozenSource(notes).map(this::copyFrozen).orElse(true));
    notes.forEach(
        (rank, note) -> {
          if (rank != world.rank()) {
            model.setStep(Math.max(model.step(), note.step()));
          }
        });
    isNew = false;
    hadJoiner = false;
    othersSave = notes.values().stream().anyMatch(note -> note.saves() && !note.moved());
    return MeetingNote.endsEpoch(notes.values());
  }

  private SortedMap<Integer, MeetingNote> gather(boolean endsEpoch) {
    long checksum = own.shareFrozen();
    Frozen unchanged = isNew ? Frozen.FROM_SNAPSHOT : Frozen.FROM_LAST_MEETING;
    Frozen frozen = own.isFrozenChanged(checksum) ? Frozen.CHANGED : unchanged;
    MeetingNote note = new MeetingNote(endsEpoch, saves, moved, model.step(), checksum, frozen);
    SortedMap<Integer, MeetingNote> notes = new TreeMap<>();
    world
        .gather(Call.of("sync"), state::sameWeights, note.encode())
        .forEach((rank, bytes) -> notes.put(rank, MeetingNote.decode(bytes)));
    pickUp.run();
    return notes;
  }

  /** Broadcasts the frozen parts. Returns false if the source was lost meanwhile. An evicted worker gets them when it rejoins. */
  private boolean copyFrozen(int source) {
    Optional<Boolean> copied =
        world.asMember(() -> Company.of(world).broadcast(own.sharedFrozen(), source));
    if (copied.isEmpty()) {
      own.shareFrozen();
    }
    return copied.orElse(true);
  }
}
