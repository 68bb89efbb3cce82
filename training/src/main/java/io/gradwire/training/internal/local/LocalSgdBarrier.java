package io.gradwire.training.internal.local;

import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.local.LocalSgdBarrierMessage.FrozenOrigin;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.replica.SyncStrategy.IdleOutcome;
import java.util.Locale;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * The barrier that ends a sync under local updates. The workers check that their shared weights are
 * equal, and agree on the step, the frozen parts, and whether an epoch ends.
 */
final class LocalSgdBarrier {

  private final GroupCommunicator world;
  private final ModelState model;
  private final LocalSgdWorkerWeights workerWeights;
  private final LocalSgdJoinerState state;
  private final Runnable adoptGroupState;

  /** Whether this worker joined the group during the current sync. */
  private boolean joinedDuringSync;

  private boolean joinedSinceLastSync;

  /** Whether any worker has joined since the last sync, so that the workers' steps may differ. */
  private volatile boolean hadJoiner;

  /** Whether the current sync is part of this worker's save. */
  private boolean saving;

  private boolean othersSaving;
  private boolean allFollowed;

  /** {@code adoptGroupState} runs after each call in which this worker may have joined. */
  LocalSgdBarrier(
      GroupCommunicator world,
      ModelState model,
      LocalSgdWorkerWeights workerWeights,
      LocalSgdJoinerState state,
      Runnable adoptGroupState) {
    this.world = world;
    this.model = model;
    this.workerWeights = workerWeights;
    this.state = state;
    this.adoptGroupState = adoptGroupState;
  }

  /** Called when the worker starts a sync. */
  void begin() {
    joinedDuringSync = world.view().isJoining();
  }

  /** Called when the worker has adopted the state of a running group. */
  void onJoined() {
    joinedDuringSync = true;
    joinedSinceLastSync = true;
  }

  /** Called after every round, on the thread that ran it. */
  void onRoundFinished(Round round) {
    if (!round.joined().isEmpty()) {
      hadJoiner = true;
    }
  }

  /** Runs a sync that is part of a save. */
  void syncForSave(Runnable sync) {
    saving = true;
    try {
      sync.run();
    } catch (MismatchException e) {
      throw new MismatchException("cannot save: " + e.getMessage());
    } finally {
      saving = false;
    }
  }

  /**
   * Called when other workers have made steps while this one waits. A save fails instead of waiting
   * for them, since they may never save, and the ranks would then take turns to train. Workers that
   * share a data set follow it into the sync by themselves.
   */
  void onOthersStepped() {
    if (saving && !hadJoiner && !model.samples().isShared()) {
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
  boolean wereOnlyOthersSaving() {
    return othersSaving && !saving && !joinedDuringSync;
  }

  /** What the last barrier means to a worker that has followed the others, if no epoch ends. */
  IdleOutcome outcomeForFollower() {
    if (allFollowed) {
      return IdleOutcome.ROUND;
    }
    return othersSaving ? IdleOutcome.SAVE : IdleOutcome.SYNC;
  }

  /** Waits for all workers. Returns whether the group ends an epoch. */
  boolean await(boolean endsEpoch, boolean follows) {
    SortedMap<Integer, LocalSgdBarrierMessage> messages;
    do {
      messages = gather(endsEpoch, follows);
    } while (!LocalSgdBarrierMessage.frozenSource(messages).map(this::copyFrozen).orElse(true));
    messages.forEach(
        (rank, message) -> {
          if (rank != world.rank()) {
            model.setStep(Math.max(model.step(), message.step()));
          }
        });
    joinedSinceLastSync = false;
    hadJoiner = false;
    othersSaving =
        messages.values().stream().anyMatch(message -> message.saving() && !message.justJoined());
    messages.values().removeIf(LocalSgdBarrierMessage::follows);
    allFollowed = messages.isEmpty();
    return allFollowed
        ? model.samples().isEpochTrained()
        : LocalSgdBarrierMessage.endsEpoch(messages.values());
  }

  private SortedMap<Integer, LocalSgdBarrierMessage> gather(boolean endsEpoch, boolean follows) {
    long checksum = workerWeights.frozenChecksum();
    FrozenOrigin unchanged =
        joinedSinceLastSync ? FrozenOrigin.FROM_SNAPSHOT : FrozenOrigin.FROM_LAST_SYNC;
    FrozenOrigin frozen =
        workerWeights.isFrozenChanged(checksum) ? FrozenOrigin.CHANGED : unchanged;
    LocalSgdBarrierMessage message =
        new LocalSgdBarrierMessage(
            endsEpoch, saving, follows, joinedDuringSync, model.step(), checksum, frozen);
    SortedMap<Integer, LocalSgdBarrierMessage> messages = new TreeMap<>();
    world
        .gather(CallSignature.of("sync"), state::addChecksum, message.encode())
        .forEach((rank, bytes) -> messages.put(rank, LocalSgdBarrierMessage.decode(bytes)));
    adoptGroupState.run();
    return messages;
  }

  /**
   * Broadcasts the frozen parts. Returns false if the source was lost meanwhile. An evicted worker
   * gets them when it rejoins.
   */
  private boolean copyFrozen(int source) {
    return world
        .callIfMember(
            () ->
                workerWeights.replaceFrozen(copy -> ReplicaGroup.of(world).broadcast(copy, source)))
        .orElse(true);
  }
}
