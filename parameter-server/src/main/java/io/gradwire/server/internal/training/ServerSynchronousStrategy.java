package io.gradwire.server.internal.training;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.server.internal.client.PushOutcome;
import io.gradwire.server.internal.client.ServerTensorSession;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.ServerReply;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.modelstate.InitialSync;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.modelstate.ReplicaCheckpoint;
import io.gradwire.training.internal.synchronous.SynchronousStrategy;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.Optional;
import java.util.SortedMap;
import java.util.function.BooleanSupplier;
import java.util.function.UnaryOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Synchronous training through parameter servers: the servers average each round's gradients, and
 * every rank runs the full optimizer.
 */
final class ServerSynchronousStrategy extends SynchronousStrategy {
  private static final Logger LOG = LoggerFactory.getLogger(ServerSynchronousStrategy.class);

  /**
   * How often in a row the servers may drop a worker before it gives up. A worker that joins just
   * as an epoch ends is dropped about twice.
   */
  private static final int MAX_DROPS = 16;

  private final ServerReplicaGroup group;
  private final ServerJoinProtocol serverJoin;
  private final GroupCheckpointer checkpointer;
  private final int minMembers;
  private final boolean elastic;
  private ServerReply.SnapshotRequest donorRequest = ServerReply.SnapshotRequest.NONE;
  private boolean joining = true;

  /** The changed hyperparameters as of this worker's last round. */
  private byte[] lastSentHyperparameters = new byte[0];

  private long optimizerHash;

  ServerSynchronousStrategy(WorkerContext workerContext, ModelState model) {
    super(workerContext, model);
    Compression compression = model.options().compression();
    minMembers = workerContext.settings().minMembers();
    elastic = workerContext.settings().isElastic();
    group =
        new ServerReplicaGroup(
            workerContext, model, compression, UpdateRuleSpec.parse("mean"), null);
    serverJoin = new ServerJoinProtocol(group, model, compression.name().equals("none"));
    ReplicaCheckpoint.Residuals residuals =
        new ServerTrainingResiduals(
            group,
            () -> group.tensor().call("save", ServerTensorSession::isAwaited),
            this::restart);
    checkpointer =
        new GroupCheckpointer(
            group,
            new ReplicaCheckpoint(
                group, model, residuals, ReplicaCheckpoint.Commonality.SAME_STATE),
            model);
  }

  @Override
  public void start() {
    boolean started = false;
    while (!started) {
      started =
          (group.awaitInitialMembers() && asMember(this::startAsInitialMember).isPresent())
              || serverJoin.fetchSnapshot();
    }
    if (joining) {
      LOG.info("Rank {} has the running group's model as of step {}", group.rank(), model.step());
    }
  }

  private boolean startAsInitialMember() {
    restart(InitialSync.run(group, model, true, 0));
    return true;
  }

  private void restart(long steps) {
    group.reset(null, steps);
    serverJoin.setVersion(PullSpec.NO_VERSION, steps);
  }

  /** Runs calls that a joiner cannot replay. Returns empty if this worker is dropped meanwhile. */
  private Optional<Boolean> asMember(BooleanSupplier calls) {
    donorRequest = ServerReply.SnapshotRequest.NONE;
    try {
      boolean result = calls.getAsBoolean();
      markCaughtUp();
      return Optional.of(result);
    } catch (ServerReplicaGroup.NotAMemberException e) {
      serverJoin.invalidate();
      joining = true;
      return Optional.empty();
    } catch (CheckpointException | UncheckedIOException e) {
      // All members have failed together, so the group continues.
      markCaughtUp();
      throw e;
    }
  }

  private void markCaughtUp() {
    serverJoin.setVersion(
        group.tensor().callLocal("attach", ServerTensorSession::clock), serverJoin.steps());
    joining = false;
  }

  @Override
  protected boolean isJoining() {
    return joining;
  }

  /**
   * Catches up with the group and becomes a member again. Returns whether the model has changed.
   */
  private boolean rejoin() {
    long before = serverJoin.version();
    while (!serverJoin.join()) {
      before = PullSpec.NO_VERSION;
      serverJoin.invalidate();
      if (!serverJoin.fetchSnapshot()) {
        throw new GroupLostException(
            String.format(
                Locale.ROOT,
                "rank %d has missed more rounds than the servers keep, and no other worker is left"
                    + " to give it the model; restart it from a checkpoint",
                group.rank()));
      }
    }
    group.withEncoder(encoder -> encoder.restart(serverJoin.steps()));
    lastSentHyperparameters = new byte[0];
    model.beginBatch();
    return serverJoin.version() != before;
  }

  /**
   * Updates the membership and version from a push's result. Returns whether this worker was in the
   * round.
   */
  private boolean recordResult(PushOutcome outcome) {
    joining = !group.tookPartIn(outcome);
    donorRequest = joining ? ServerReply.SnapshotRequest.NONE : outcome.snapshotRequest();
    if (joining) {
      return false;
    }
    serverJoin.setVersion(outcome.version(), outcome.updates());
    if (group.members().size() < minMembers) {
      throw new GroupLostException(
          String.format(
              Locale.ROOT,
              "only ranks %s are left at the parameter servers, and GRADWIRE_MIN_MEMBERS is %d;"
                  + " restart the job, or lower that",
              group.members(),
              minMembers));
    }
    return true;
  }

  /**
   * The encoded hyperparameters if they have changed since the last round and the job is elastic,
   * and otherwise an empty array.
   */
  private byte[] newHyperparameters() {
    byte[] changes =
        elastic ? model.hyperparameterTracker().encodeChanges() : lastSentHyperparameters;
    if (Arrays.equals(changes, lastSentHyperparameters)) {
      return new byte[0];
    }
    optimizerHash = model.describe().hash();
    return changes;
  }

  /**
   * A worker that joins just after a change of hyperparameters mismatches on this hash, is dropped,
   * and so replays the change.
   */
  private CallSignature addOptimizerHash(CallSignature call) {
    return call.with(SignatureField.OPTIMIZER_HASH, optimizerHash);
  }

  @Override
  protected Round reduce(double examples) {
    serverJoin.donate(donorRequest);
    boolean stale = false;
    for (int drops = 1; ; drops++) {
      stale |= joining && rejoin();
      boolean isFirstRound = joining;
      byte[] changes = newHyperparameters();
      byte[] annotation =
          new ReplicaPushNote(
                  ReplicaPushNote.Kind.REDUCE,
                  checkpointer.vote().castVote() && !isFirstRound,
                  model.position(),
                  changes)
              .encode();
      PushOutcome outcome =
          group.reduce(
              addOptimizerHash(model.addPosition(CallSignature.of("reduce"))),
              annotation,
              stale ? null : model.gradient(),
              examples,
              model.gradient());
      if (recordResult(outcome)) {
        countSaves(outcome, isFirstRound);
        lastSentHyperparameters = changes.length > 0 ? changes : lastSentHyperparameters;
        return outcome;
      }
      String reason = Objects.requireNonNullElse(outcome.dropReason(), "");
      if (drops == MAX_DROPS) {
        throw reason.isEmpty()
            ? new GroupLostException(
                String.format(
                    Locale.ROOT,
                    "rank %d has been dropped by the parameter servers %d times in a row; check its"
                        + " link, or raise their peer timeout",
                    group.rank(),
                    drops))
            : new MismatchException(
                String.format(
                    Locale.ROOT,
                    "rank %d cannot join, since a server %s; run the same program on every rank",
                    group.rank(),
                    reason));
      } else if (drops % 4 == 0) {
        serverJoin.invalidate();
      }
      stale = true;
    }
  }

  private void countSaves(PushOutcome round, boolean isFirstRound) {
    // The servers omit an annotation that equals the first.
    byte[] first = round.notes().values().iterator().next();
    List<ReplicaPushNote> annotations =
        round.notes().entrySet().stream()
            .filter(message -> !isFirstRound && !round.joined().contains(message.getKey()))
            .map(
                message ->
                    ReplicaPushNote.decode(
                        message.getValue().length == 0 ? first : message.getValue()))
            .toList();
    int savers = (int) annotations.stream().filter(ReplicaPushNote::hasSaved).count();
    checkpointer.vote().onVotesCounted(savers, annotations.size() - savers);
  }

  @Override
  protected Optional<SortedMap<Integer, byte[]>> barrier(
      CallSignature joinPoint, UnaryOperator<CallSignature> extraFacts, byte[] message) {
    serverJoin.donate(donorRequest);
    PushOutcome result =
        group.barrier(
            extraFacts.apply(joinPoint),
            new ReplicaPushNote(ReplicaPushNote.Kind.SYNC, model.position(), message).encode());
    return recordResult(result)
        ? Optional.of(ReplicaPushNote.payloadsIn(result))
        : Optional.empty();
  }

  @Override
  protected boolean shouldSyncOnClose() {
    return false;
  }

  @Override
  public void save(Path folder) {
    if (joining || !checkpointer.save(folder, model.step())) {
      LOG.warn(
          "Not writing to {}, since rank {} has yet to join or rejoin the group",
          folder,
          group.rank());
    }
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    if (joining) {
      checkpointer.loadAsJoiner(
          folder, resumes, model.step(), (reason, step) -> group.stopGroup(step, reason));
      return true;
    }
    return asMember(() -> checkpointer.load(folder, resumes)).orElse(true);
  }

  @Override
  public void close() {
    checkpointer.close();
    group.close();
    serverJoin.close();
  }
}
