package io.gradwire.experiments.simulation.server;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.server.internal.client.PushOutcome;
import io.gradwire.server.internal.client.ServerTensorSession;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.PushMetadata;
import io.gradwire.server.internal.wire.ServerMessageBodies;
import io.gradwire.server.internal.wire.ServerReply;
import java.util.Arrays;
import java.util.SplittableRandom;

/**
 * A simulated worker that holds its own model, as a replica under sync does, and so needs every
 * round. If it starts late it fetches a member's snapshot, replays the rounds since, and registers.
 * If it is dropped it replays the rounds that it missed.
 */
final class SimSyncReplica extends SimServerWorker {
  /** The version of this worker's model. */
  private long version = PullSpec.NO_VERSION;

  /**
   * Whether a snapshot has expired before it could be used, so that the rounds must wait for the
   * next one.
   */
  private boolean blocksRounds;

  /** The version of a snapshot that this worker was asked for and has not uploaded yet. */
  private long pendingSnapshotVersion = PullSpec.NO_VERSION;

  SimSyncReplica(SimServerJob job, SimProcess process, int rank) {
    super(job, process, rank);
  }

  @Override
  void onOpened() {
    joinAtStart();
  }

  private void joinAtStart() {
    call(
        "join",
        session::join,
        initialMember -> {
          if (initialMember) {
            version = session.clock();
            log("starts the job at version " + version);
            compute(this::step);
          } else {
            unregister(this::fetchSnapshot);
          }
        });
  }

  /** Returns reproducible bytes that stand for a member's state at a version. */
  private byte[] stateBytes(long atVersion, boolean snapshot) {
    byte[] bytes = new byte[scenario.large() ? 300_000 : 100];
    new SplittableRandom(2 * atVersion + (snapshot ? 1 : 0)).nextBytes(bytes);
    return bytes;
  }

  private void checkBlob(ServerTensorSession.Blob blob, boolean snapshot) {
    Frame bytes = blob.bytes();
    check(
        bytes != null && Arrays.equals(bytes.toByteArray(), stateBytes(blob.version(), snapshot)),
        "%s got a blob that nobody stored at version %s",
        this,
        blob.version());
  }

  private void fetchSnapshot() {
    long sinceNs = process.network.scheduler.nowNs();
    call(
        "get",
        () -> session.getBlob(PullSpec.NO_VERSION, blocksRounds),
        blob -> {
          if (blob.status() == ServerReply.Status.NO_DONOR) {
            if (job.isFaultFreeSince(sinceNs)) {
              job.livenessChecker.checkSnapshotWasRequested(this, sinceNs);
            }
            joinAtStart();
          } else if (blob.status() == ServerReply.Status.OK) {
            checkBlob(blob, true);
            version = blob.version();
            log(
                "has the state of version "
                    + version
                    + (blocksRounds ? ", and blocks the rounds" : ""));
            schedule(
                random.nextLong(2 * scenario.computeNs()), () -> replayRounds(0, this::register));
          } else {
            blocksRounds = true;
            fetchSnapshot();
          }
        });
  }

  private void replayRounds(long until, Runnable next) {
    call(
        "follow",
        () -> session.fetchRounds(version, until),
        reached -> {
          if (reached == PullSpec.NO_VERSION) {
            blocksRounds = true;
            unregister(this::fetchSnapshot);
            return;
          }
          float[] mean = tensor.zeros();
          while (version < reached) {
            version++;
            valueChecker.checkReplayedRound(this, session.replay(version, Tensor.wrap(mean)), mean);
          }
          next.run();
        });
  }

  private void register() {
    call(
        "enter",
        () -> session.register(true),
        clock -> replayRounds(clock, () -> onRegistered(clock)));
  }

  private void onRegistered(long clock) {
    call(
        "check",
        session::isAwaited,
        awaited -> {
          if (awaited && version == clock) {
            log("joins at version " + version);
            compute(
                random.nextInt(membership.isNeverDropped() ? 6 : 2) == 0
                    ? this::pushMismatchedCall
                    : this::step);
          } else {
            register();
          }
        });
  }

  private void step() {
    push("step " + version);
  }

  /**
   * Makes a different call from the members, like a replica that joins just as they end an epoch.
   */
  private void pushMismatchedCall() {
    log("makes a mismatched call");
    job.onMismatchedCall(this);
    push("another call");
  }

  private void push(String call) {
    push(
        new PushMetadata(false, CallSignature.of(call), new byte[] {(byte) version}),
        tensor.zeros(),
        false,
        this::onPushed);
  }

  private void onPushed(PushOutcome receipt) {
    if (receipt.dropReason() != null) {
      log("was dropped");
      register();
      return;
    }
    check(
        receipt.version() == version + 1,
        "%s went from version %s to %s",
        this,
        version,
        receipt.version());
    check(
        receipt.notes().values().stream()
            .anyMatch(note -> Arrays.equals(note, new byte[] {(byte) version})),
        "%s got no note of the round after version %s",
        this,
        version);
    version++;
    boolean beforeNextPush =
        receipt.snapshotRequest() == ServerReply.SnapshotRequest.BEFORE_NEXT_PUSH;
    if (beforeNextPush
        || (receipt.snapshotRequest() == ServerReply.SnapshotRequest.IN_BACKGROUND
            && pendingSnapshotVersion == PullSpec.NO_VERSION)) {
      pendingSnapshotVersion = version;
    }
    if (beforeNextPush
        || (pendingSnapshotVersion != PullSpec.NO_VERSION && random.nextInt(3) == 0)) {
      long atVersion = pendingSnapshotVersion;
      pendingSnapshotVersion = PullSpec.NO_VERSION;
      putBlob(atVersion, true);
    } else if (version % scenario.barrierInterval() == 0 && random.nextBoolean()) {
      putBlob(version, false);
    } else if (version % scenario.barrierInterval() == 1 && version > 1) {
      getBlob(version - 1);
    } else {
      compute(this::step);
    }
  }

  private void putBlob(long atVersion, boolean snapshot) {
    call(
        "put",
        () ->
            session.putBlob(
                atVersion, snapshot, ServerMessageBodies.of(stateBytes(atVersion, snapshot))),
        unused -> compute(this::step));
  }

  private void getBlob(long atVersion) {
    call(
        "get",
        () -> session.getBlob(atVersion, false),
        blob -> {
          if (blob.status() != ServerReply.Status.EXPIRED) {
            check(blob.version() == atVersion, "%s got the blob of another version", this);
            checkBlob(blob, false);
          }
          compute(this::step);
        });
  }
}
