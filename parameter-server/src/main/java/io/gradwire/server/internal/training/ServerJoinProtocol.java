package io.gradwire.server.internal.training;

import io.gradwire.GradwireException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.group.CallQueue;
import io.gradwire.internal.snapshot.SnapshotLoader;
import io.gradwire.internal.snapshot.SnapshotWriter;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.SpooledFrame;
import io.gradwire.server.internal.client.PushOutcome;
import io.gradwire.server.internal.client.ServerTensorSession;
import io.gradwire.server.internal.runtime.RemoteTensor;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerReply;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.synchronous.SynchronousJoinerState;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Both sides of joining through parameter servers that only average gradients, and so hold no
 * model. A member uploads a snapshot to the first server, and the joiner loads it and replays the
 * rounds since.
 */
final class ServerJoinProtocol {

  private static final Logger LOG = LoggerFactory.getLogger(ServerJoinProtocol.class);
  private static final String STEPS = "snapshot/steps";

  /** A joiner at most this many rounds behind becomes a member, and the rounds then wait for it. */
  private static final int NEAR_ROUNDS = 2;

  /** After this many replays a joiner becomes a member however far behind it is. */
  private static final int MAX_CATCH_UP_TRIES = 8;

  private final ServerReplicaGroup serverModel;
  private final RemoteTensor tensor;
  private final ModelState model;
  private final FrameSpool spool = new FrameSpool();
  private final CallQueue donations = new CallQueue();
  private CompletableFuture<?> donation = CompletableFuture.completedFuture(null);

  /**
   * The number of rounds that the model includes, or {@link PullSpec#NO_VERSION} if it is not the
   * group's model.
   */
  private long version = PullSpec.NO_VERSION;

  /** How many of those rounds had a contributor. */
  private long steps;

  /**
   * Whether the group is to pause from the next snapshot on, since its rounds would outrun the
   * transfer.
   */
  private boolean pausesRounds;

  ServerJoinProtocol(ServerReplicaGroup serverModel, ModelState model, boolean dense) {
    this.serverModel = serverModel;
    this.model = model;
    tensor = serverModel.tensor();
    pausesRounds = dense;
  }

  private final class StateWithSteps extends SynchronousJoinerState {
    StateWithSteps() {
      super(model);
    }

    @Override
    public void saveEntries(CheckpointWriter out) {
      super.saveEntries(out.put(STEPS, steps));
    }

    @Override
    public void loadEntries(CheckpointEntryReader in) {
      super.loadEntries(in);
      steps = Math.max(0, in.number(STEPS));
    }
  }

  long version() {
    return version;
  }

  long steps() {
    return steps;
  }

  /** Records that the model includes exactly the rounds before a version. */
  void setVersion(long next, long nextSteps) {
    version = next;
    steps = nextSteps;
  }

  void invalidate() {
    version = PullSpec.NO_VERSION;
    pausesRounds = true;
  }

  /** Uploads a snapshot if the server's last reply asked for one. Call it between two rounds. */
  void donate(ServerReply.SnapshotRequest request) {
    if (request == ServerReply.SnapshotRequest.NONE
        || (request == ServerReply.SnapshotRequest.IN_BACKGROUND && !donation.isDone())) {
      return;
    }
    Frame bytes;
    try {
      bytes = new SnapshotWriter(new StateWithSteps(), spool).whole();
    } catch (UncheckedIOException e) {
      LOG.warn(
          "Rank {} cannot send its model to a joining worker, since {}",
          serverModel.rank(),
          e.getMessage());
      return;
    }
    long label = version;
    Function<ServerTensorSession, CompletableFuture<Boolean>> put =
        session -> session.putBlob(label, true, bytes).thenApply(unused -> true);
    if (request == ServerReply.SnapshotRequest.BEFORE_NEXT_PUSH) {
      try {
        tensor.call("donate", put);
      } finally {
        SpooledFrame.release(bytes);
      }
      return;
    }
    donation =
        donations.submit(
            () -> {
              try (RemoteTensor secondHandle = serverModel.openSecondHandle()) {
                return secondHandle.call("donate", put);
              } catch (GradwireException | IllegalStateException e) {
                LOG.info(
                    "A snapshot has not reached its server, which will ask again: {}",
                    e.getMessage());
                return false;
              } finally {
                SpooledFrame.release(bytes);
              }
            });
  }

  /** Loads a member's snapshot. Returns false if there is no member. */
  boolean fetchSnapshot() {
    while (true) {
      tensor.call("join", session -> session.unregister());
      ServerTensorSession.Blob snapshot =
          tensor.call("join", session -> session.getBlob(PullSpec.NO_VERSION, pausesRounds));
      Frame bytes = snapshot.bytes();
      if (bytes != null) {
        try {
          SnapshotLoader.loadWhole(new StateWithSteps(), bytes);
        } finally {
          SpooledFrame.release(bytes);
        }
        version = snapshot.version();
        return true;
      } else if (snapshot.status() == ServerReply.Status.NO_DONOR) {
        return false;
      }
      pausesRounds = true;
    }
  }

  /** Replays the missed rounds and becomes a member. Returns false if that needs a new snapshot. */
  boolean join() {
    for (int tries = 0; tries < MAX_CATCH_UP_TRIES; tries++) {
      long before = version;
      if (!replay(0, Long.MAX_VALUE)) {
        return false;
      } else if (version - before <= NEAR_ROUNDS) {
        break;
      }
    }
    long clock = tensor.call("join", session -> session.register(true));
    while (version < clock) {
      long before = version;
      if (!replay(clock, clock)) {
        return false;
      } else if (version == before) {
        clock = tensor.call("join", session -> session.register(true));
      }
    }
    return version == clock;
  }

  private boolean replay(long until, long atMost) {
    long from = version;
    long reached =
        from == PullSpec.NO_VERSION
            ? from
            : tensor.call("join", session -> session.fetchRounds(from, until));
    while (version < Math.min(reached, atMost)) {
      long next = version + 1;
      PushOutcome round =
          tensor.callLocal("join", session -> session.replay(next, model.gradient()));
      if (!apply(round)) {
        return false;
      }
      setVersion(next, steps + (round.contributors().isEmpty() ? 0 : 1));
    }
    return reached != PullSpec.NO_VERSION;
  }

  private boolean apply(PushOutcome round) {
    // A round that every member skipped has no annotation.
    for (byte[] bytes : round.notes().values().stream().limit(1).toList()) {
      ReplicaPushNote annotation = ReplicaPushNote.decode(bytes);
      if (annotation.kind() == ReplicaPushNote.Kind.OTHER) {
        return false;
      }
      model.adoptCounts(annotation.position());
      if (annotation.kind() == ReplicaPushNote.Kind.REDUCE && annotation.payload().length > 0) {
        model.hyperparameterTracker().adopt(annotation.payload());
      }
      if (annotation.kind() == ReplicaPushNote.Kind.SYNC
          && Arrays.equals(annotation.payload(), new byte[] {1})) {
        model.countEpoch(true);
      }
    }
    model.apply(round);
    return true;
  }

  /** Call it after closing the client, which ends a running upload. */
  void close() {
    donations.close(Duration.ofSeconds(5));
  }
}
