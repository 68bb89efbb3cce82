package io.gradwire.server.internal.training;

import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.server.internal.client.PushArguments;
import io.gradwire.server.internal.client.PushOutcome;
import io.gradwire.server.internal.config.ServerCodecs;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.wire.PushMetadata;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.modelstate.ReplicaCheckpoint;
import io.gradwire.training.internal.modelstate.SyntheticRound;
import io.gradwire.training.internal.replica.SyncStrategy;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * The strategy of a worker that trains at its own speed through parameter servers, under {@code
 * ssp} or {@code async}. The servers hold the weights. This worker runs its own optimizer, pushes
 * the resulting change of the weights, and continues from the weights that the servers return.
 */
final class ServerAsyncStrategy implements SyncStrategy {
  private static final UpdateRuleSpec SUBTRACT = UpdateRuleSpec.parse("sgd:rate=1");

  /** A try fails only if a joiner has pushed meanwhile, and the next try waits for that joiner. */
  private static final int MAX_SYNC_TRIES = 64;

  private final ModelAdapter adapter;
  private final Kernels kernels;
  private final ModelState model;
  private final ServerReplicaGroup group;
  private final GroupCheckpointer checkpointer;
  private final ServerLineageStore lineage;
  private final ServerHyperparameterRelay settings;
  private final int worldSize;

  /** The weights as last pulled. During a push it holds their difference from the new weights. */
  private final Tensor pulledWeights;

  private @Nullable Round lastRound;
  private boolean joining;

  /**
   * The servers' step when a resume began. A checkpoint older than this does not overwrite them.
   */
  private long serverStepToKeep;

  ServerAsyncStrategy(WorkerContext worker, ModelState model) {
    this.model = model;
    adapter = model.adapter();
    kernels = model.kernels();
    worldSize = worker.settings().size();
    kernels.useDeviceOf(adapter.weights());
    pulledWeights = kernels.allocate(adapter.layout().length());
    group =
        new ServerReplicaGroup(
            worker, model, model.options().compression(), SUBTRACT, adapter.weights());
    try {
      joining = !group.awaitInitialMembers();
      group.setInitialMembersOnly(!joining);
      settings = new ServerHyperparameterRelay(group.tensor(), model, joining, worldSize > 1);
      settings.fetchIfMissing();
      pull();
    } catch (RuntimeException | Error e) {
      group.close();
      throw e;
    }
    lineage = group.lineageStore(model.lineage(), this::areServersAhead);
    ReplicaCheckpoint.Residuals residuals =
        new ServerTrainingResiduals(group, () -> true, steps -> resetServers());
    checkpointer =
        new GroupCheckpointer(
            group,
            new ReplicaCheckpoint(group, model, residuals, ReplicaCheckpoint.Commonality.NONE),
            lineage);
  }

  /**
   * The pushed changes already include the optimizer's momentum, so {@code dgc} becomes {@code
   * topk} with the same density and bits.
   */
  static Compression compressionForDeltas(Compression requested) {
    if (ServerCodecs.clipLimit(requested) > 0
        || !requested.options().getOrDefault("momentum", "auto").equals("auto")) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "under ssp and async a worker pushes what its own optimizer did, so %s can apply no"
                  + " momentum or clipping; leave those to the optimizer",
              requested));
    }
    return ServerCodecs.withoutMomentum(requested, 1);
  }

  private void pull() {
    adoptPulledWeights(
        group.tensor().call("pull", session -> session.pull(pulledWeights)).updates());
  }

  private void adoptPulledWeights(long updates) {
    adapter.refresh();
    Tensor weights = adapter.weights();
    kernels.copy(pulledWeights, weights);
    adapter.onOverwritten();
    if (weights.dataType() != DataType.FLOAT32) {
      // Otherwise the next pushed change would include the rounding error.
      kernels.copy(weights, pulledWeights);
    }
    model.setStep(updates / worldSize);
  }

  @Override
  public boolean hasGroupRounds() {
    return false;
  }

  @Override
  public void beginBatch() {
    settings.fetchIfMissing();
    model.beginLocalBatch();
  }

  @Override
  public void step(double examples) {
    Tensor update = adapter.gradient();
    // A non-finite or huge gradient bypasses the optimizer and is pushed as it is. The servers
    // leave it out, and report that in the result.
    if (model.isGradientWithin(SUBTRACT.maxPushed())) {
      model.apply(SyntheticRound.ofLocalStep(group.rank(), examples));
      kernels.sum(
          List.of(pulledWeights, adapter.weights()), SumCoefficients.firstPlus(-1), pulledWeights);
      update = pulledWeights;
    } else {
      model.skipStep();
    }
    PushMetadata metadata =
        new PushMetadata(false, PushMetadata.NONE.signature(), settings.nextNote());
    PushOutcome outcome =
        group.tensor().push(new PushArguments(update, examples, 1, metadata, pulledWeights, true));
    settings.pushed(outcome.snapshotRequest());
    lastRound = outcome;
    joining = false;
    group.setInitialMembersOnly(false);
    adoptPulledWeights(outcome.updates());
    model.clearGradient();
  }

  /** An epoch ends on this worker only, without waiting for the others. */
  @Override
  public void sync(boolean endsEpoch) {
    if (model.batches() > 0) {
      model.beginLocalBatch();
      double examples = model.mergeAccumulated(0);
      if (examples > 0) {
        step(examples);
      }
    }
    if (!endsEpoch) {
      pullUntilAllAgree();
    }
  }

  private void pullUntilAllAgree() {
    group.setInitialMembersOnly(false);
    for (int tries = 0; tries < MAX_SYNC_TRIES; tries++) {
      adapter.refresh();
      byte[] own = ByteBuffer.allocate(Long.BYTES).putLong(model.checksum()).array();
      PushOutcome result = group.barrier(CallSignature.of("sync"), own);
      if (group.tookPartIn(result)) {
        joining = false;
        if (tries > 0
            && result.notes().values().stream().allMatch(message -> Arrays.equals(message, own))) {
          return;
        }
      }
      pull();
    }
    throw new MismatchException(
        String.format(
            Locale.ROOT,
            "the workers have pulled different weights %d times in a row; stop other clients from"
                + " pushing to the model's tensor during a sync",
            MAX_SYNC_TRIES));
  }

  @Override
  public Optional<Round> lastRound() {
    return Optional.ofNullable(lastRound);
  }

  @Override
  public void save(Path folder) {
    pull();
    checkpointer.save(folder, model.step());
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    boolean found = true;
    try {
      if (joining) {
        checkpointer.loadAsJoiner(
            folder,
            resumes,
            model.step(),
            (reason, step) -> group.stopGroup(step * worldSize, reason));
      } else {
        serverStepToKeep = resumes ? gatherServerStep() : 0;
        found = checkpointer.load(folder, resumes);
        if (found && areServersAhead()) {
          // The servers' newer weights already include the restored residuals.
          group.withEncoder(encoder -> encoder.restart(serverStepToKeep));
        }
      }
    } catch (ServerReplicaGroup.NotAMemberException e) {
      found = true;
    } catch (CheckpointException e) {
      if (!joining) {
        pull();
      }
      throw e;
    }

    pull();
    return found;
  }

  /**
   * The highest step that any member has pulled from the servers. All members get the same value.
   */
  private long gatherServerStep() {
    byte[] own = ByteBuffer.allocate(Long.BYTES).putLong(model.step()).array();
    return group.gather(CallSignature.of("restore"), own).values().stream()
        .mapToLong(message -> ByteBuffer.wrap(Arrays.copyOf(message, Long.BYTES)).getLong())
        .max()
        .orElse(0);
  }

  /** Valid only while the model holds the step of the restored checkpoint. */
  private boolean areServersAhead() {
    return serverStepToKeep > model.step();
  }

  private void resetServers() {
    if (!areServersAhead()) {
      group.reset(adapter.weights(), model.step() * worldSize);
    }
  }

  @Override
  public void close() {
    model.setLineage(lineage.last());
    checkpointer.close();
    lineage.close();
    group.close();
  }
}
