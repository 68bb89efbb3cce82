package io.gradwire.training.internal;

import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Gateway;
import io.gradwire.server.internal.client.Order;
import io.gradwire.server.internal.client.Pushed;
import io.gradwire.server.internal.terms.Codecs;
import io.gradwire.server.internal.terms.Rule;
import io.gradwire.server.internal.wire.Claim;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** A replica that trains at its own speed through parameter servers, under {@code ssp} or {@code async}. The servers hold the weights. This worker runs its own optimizer, pushes the resulting change of the weights, and continues from the weights that the servers return. */
final class FreeReplica implements SteppedReplica {

  private static final Rule SUBTRACT = Rule.parse("sgd:rate=1");

  /** A try fails only if a joiner has pushed meanwhile, and the next try waits for that joiner. */
  private static final int MAX_SYNC_TRIES = 64;

  private final Learner learner;
  private final ReplicaOptions options;
  private final Kernels kernels;
  private final Accumulator accumulator;
  private final ModelState model;
  private final ServedModel served;
  private final Checkpoints checkpoints;
  private final ServedLineage lineage;
  private final ServedSettings settings;
  private final ClosedRuns runs;
  private final int size;

  /** The weights as last pulled. During a push it holds their difference from the new weights. */
  private final Tensor base;

  private @Nullable Round lastRound;
  private boolean joining;

  /** The servers' step when a resume began. A checkpoint older than this does not overwrite them. */
  private long keptStep;

  private boolean closed;

  FreeReplica(Gateway gateway, Learner learner, ReplicaOptions options) {
    this.learner = learner;
    this.options = options;
    size = gateway.settings().size();
    kernels = gateway.settings().kernels().open();
    runs = ClosedRuns.of(gateway);
    RunLineage first;
    ServedModel opened = null;
    try {
      accumulator = new Accumulator(kernels);
      model = new ModelState(learner, options, kernels, accumulator::clear);
      first = runs.open(model.id());
      kernels.follow(learner.weights());
      base = kernels.allocate(learner.layout().length());
      opened = new ServedModel(gateway, model, options.compression(), SUBTRACT, learner.weights());
      served = opened;
      joining = !served.found();
      served.meetAmongFounders(!joining);
      settings = new ServedSettings(served.handle(), model, joining, size > 1);
      settings.fetchIfMissing();
      pull();
    } catch (RuntimeException | Error e) {
      if (opened != null) {
        opened.close();
      }
      kernels.close();
      throw e;
    }
    lineage = served.lineage(first, this::areServersAhead);
    WholeFiles.Residuals residuals = served.residuals(() -> true, steps -> resetServers());
    checkpoints =
        new Checkpoints(
            served,
            new WholeFiles(served, model, accumulator, residuals, WholeFiles.Bond.NONE),
            lineage);
  }

  /** The pushed changes already include the optimizer's momentum, so {@code dgc} becomes {@code topk} with the same density and bits. */
  static Compression forChanges(Compression asked) {
    if (Codecs.clip(asked) > 0
        || !asked.options().getOrDefault("momentum", "auto").equals("auto")) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "under ssp and async a worker pushes what its own optimizer did, so %s can apply no"
                  + " momentum or clipping; leave those to the optimizer",
              asked));
    }
    return Codecs.withoutMomentum(asked, 1);
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the replica is closed");
    }
  }

  private void pull() {
    adopt(served.handle().call("pull", session -> session.pull(base)).updates());
  }

  private void adopt(long updates) {
    learner.refresh();
    Tensor weights = learner.weights();
    kernels.copy(base, weights);
    learner.overwritten();
    if (weights.dataType() != DataType.FLOAT32) {
      // Otherwise the next pushed change would include the rounding error.
      kernels.copy(weights, base);
    }
    model.setStep(updates / size);
  }

  @Override
  public void batch(double examples) {
    requireOpen();
    settings.fetchIfMissing();
    model.beginOwnBatch();
    if (model.batches() + 1 < options.batchesPerRound()) {
      accumulator.add(learner.gradient(), examples);
      model.countBatch();
    } else {
      step(accumulator.drainInto(learner.gradient(), examples));
    }
    kernels.clear(learner.gradient());
  }

  private void step(double examples) {
    Tensor update = learner.gradient();
    // A non-finite or huge gradient bypasses the optimizer and is pushed as it is. The servers
    // leave it out, and report that in the result.
    if (model.isGradientWithin(SUBTRACT.maxPushed())) {
      model.apply(ModelState.alone(served.rank(), examples));
      kernels.sum(List.of(base, learner.weights()), Weights.firstPlus(-1), base);
      update = base;
    } else {
      model.skipStep();
    }
    Claim claim = new Claim(false, "", settings.nextNote());
    Pushed pushed = served.handle().push(new Order(update, examples, 1, claim, base, true));
    settings.pushed(pushed.errand());
    lastRound = pushed;
    joining = false;
    served.meetAmongFounders(false);
    adopt(pushed.updates());
  }

  /** Makes a step from the accumulated batches, if there are any. */
  private void flush() {
    requireOpen();
    if (model.batches() > 0) {
      model.beginOwnBatch();
      double examples = accumulator.drainInto(learner.gradient(), 0);
      if (examples > 0) {
        step(examples);
      }
      kernels.clear(learner.gradient());
    }
  }

  /** Ends the epoch on this worker only, without waiting for the others. */
  @Override
  public void endEpoch() {
    flush();
    model.countEpoch(false);
  }

  @Override
  public void sync() {
    flush();
    served.meetAmongFounders(false);
    for (int tries = 0; tries < MAX_SYNC_TRIES; tries++) {
      learner.refresh();
      byte[] own = ByteBuffer.allocate(Long.BYTES).putLong(model.checksum()).array();
      Pushed met = served.meet(Call.of("sync"), own);
      if (served.tookPartIn(met)) {
        joining = false;
        if (tries > 0 && met.notes().values().stream().allMatch(note -> Arrays.equals(note, own))) {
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
  public long step() {
    return model.step();
  }

  @Override
  public long epoch() {
    return model.epoch();
  }

  @Override
  public Compression compression() {
    return options.compression();
  }

  @Override
  public Optional<Round> lastRound() {
    return Optional.ofNullable(lastRound);
  }

  @Override
  public void save(Path folder) {
    requireOpen();
    pull();
    checkpoints.save(folder, model.step());
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    requireOpen();
    learner.refresh();
    boolean found = true;
    try {
      if (joining) {
        checkpoints.loadAsJoiner(
            folder, resumes, model.step(), (reason, step) -> served.stopGroup(step * size, reason));
      } else {
        keptStep = resumes ? serversStep() : 0;
        found = checkpoints.load(folder, resumes);
        if (found && areServersAhead()) {
          // The servers' newer weights already include the restored residuals.
          served.withEncoder(encoder -> encoder.restart(keptStep));
        }
      }
    } catch (ServedModel.Dropped e) {
      found = true;
    } catch (CheckpointException e) {
      if (!joining) {
        pull();
      }
      throw e;
    }
    kernels.clear(learner.gradient());
    pull();
    return found;
  }

  /** The highest step that any member has pulled from the servers. All members get the same value. */
  private long serversStep() {
    byte[] own = ByteBuffer.allocate(Long.BYTES).putLong(model.step()).array();
    return served.gather(Call.of("restore"), own).values().stream()
        .mapToLong(note -> ByteBuffer.wrap(Arrays.copyOf(note, Long.BYTES)).getLong())
        .max()
        .orElse(0);
  }

  /** Valid only while the model holds the step of the restored checkpoint. */
  private boolean areServersAhead() {
    return keptStep > model.step();
  }

  private void resetServers() {
    if (!areServersAhead()) {
      served.reset(learner.weights(), model.step() * size);
    }
  }

  @Override
  public void close() {
    if (!closed) {
      closed = true;
      runs.close(model.id(), lineage.last(), model.step());
      checkpoints.close();
      lineage.close();
      served.close();
      kernels.close();
      learner.release();
    }
  }
}
