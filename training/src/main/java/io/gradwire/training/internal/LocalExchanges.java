package io.gradwire.training.internal;

import io.gradwire.GradwireException;
import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.GaveWayException;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.group.JoinerAbort;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import io.gradwire.training.internal.local.LocalState;
import io.gradwire.training.internal.local.SharedWeights;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One worker's side of local updates. Its owner reports each step of the worker's own optimizer, and it periodically exchanges the changes of the weights with the group.
 *
 * <p>At most one exchange runs in the background, and the next one waits for it, so the results never depend on timing. A rank that has run out of steps keeps taking part in rounds with weight 0 until all ranks have run out.
 */
final class LocalExchanges implements AutoCloseable {

  private static final Logger LOG = LoggerFactory.getLogger(LocalExchanges.class);
  private static final String CLOSING =
      "Replica.close (after an error there, or out of batches without a sync)";

  private final Member world;
  private final LocalSpec spec;
  private final Learner learner;
  private final ModelState model;
  private final Kernels kernels;
  private final Reducer reducer;
  private final SharedWeights weights;
  private final WorkerWeights own;
  private final LocalState state;
  private final LocalFlush flush;
  private final LocalMeeting meeting;
  private final Checkpoints checkpoints;

  /** The steps since the last exchange. {@link #examples} counts their examples. */
  private long phase;

  private double examples;

  /** Whether the worker's weights equal the shared weights, and the other workers know that. */
  private boolean settled = true;

  /** The examples since the worker last adopted the shared weights. They are its weight in a flush. */
  private double unflushedExamples;

  /** Whether an exchange has put the residual into the worker's weights since it last adopted the shared weights. */
  private boolean holdsResidual;

  private long waitedNs;
  private boolean running;
  private volatile @Nullable Round finished;
  private volatile @Nullable Throwable failure;
  private @Nullable Round lastRound;

  /** Makes the ranks' models equal, or fetches the state of a running group if this worker is joining. */
  LocalExchanges(
      Member world,
      String name,
      LocalSpec spec,
      Learner learner,
      ModelState model,
      Accumulator accumulator) {
    this.world = world;
    this.spec = spec;
    this.learner = learner;
    this.model = model;
    reducer = world.reducer(name, learner.layout(), spec.changes());
    kernels = world.settings().kernels().open();
    try {
      weights = new SharedWeights(spec, learner.layout(), kernels, learner.weights());
      own = new WorkerWeights(world.rank(), learner, kernels, weights);
      LocalModel owner = new LocalModel(model, own, () -> phase, world.settings().isElastic());
      state = new LocalState(weights, model.describeStructure(), owner);
      flush = new LocalFlush(world, reducer, weights, own, this::pickUp);
      meeting = new LocalMeeting(world, model, own, state, this::pickUp);
      checkpoints =
          new Checkpoints(
              Company.of(world),
              new LocalFiles(world, reducer, weights, model, accumulator),
              model);
      reducer.countSaves(checkpoints.vote());
      reducer.share(state);
      if (world.asMember(() -> EqualStart.run(Company.of(world), model, true, 0)).isPresent()) {
        own.share();
      } else {
        world.catchUp();
        pickUp();
        LOG.info("Rank {} has the running group's model as of step {}", world.rank(), model.step());
      }
      markSettled();
    } catch (RuntimeException | Error e) {
      release();
      throw e;
    }
  }

  Optional<Round> lastRound() {
    return Optional.ofNullable(lastRound);
  }

  Optional<Duration> timeWaited() {
    return spec.overlap() ? Optional.of(Duration.ofNanos(waitedNs)) : Optional.empty();
  }

  /** Whether the next step is followed by an exchange. */
  boolean isDue() {
    return phase + 1 >= spec.every() || world.view().isJoining();
  }

  /** Adopts the group's weights, step and epoch if this worker has caught up with the group, as a joiner, since the last call. */
  void pickUp() {
    LocalState.Move move = state.takeMove();
    if (move != null) {
      LocalState.Position to = move.to();
      long since = move.behind() ? phase : 0;
      model.setCounts(to.step() + since, to.epoch(), to.modelEpoch());
      model.hyperparameters().adopt(to.hyperparameters());
      phase = to.phase() + since;
      meeting.entered();
      settle();
    }
  }

  private void settle() {
    own.takeShared();
    examples = 0;
    unflushedExamples = 0;
    holdsResidual = false;
  }

  private void markSettled() {
    settled = true;
    own.watchForChanges();
  }

  WorkerWeights own() {
    return own;
  }

  /** Counts an optimizer step, and starts an exchange if one is due. In that case the weights must already include the step. */
  void stepped(double stepExamples, boolean due) {
    Gateway.of(world).stepBegins();
    phase++;
    examples += stepExamples;
    unflushedExamples += stepExamples;
    settled = false;
    own.stopWatching();
    if (due) {
      exchange(spec.overlap());
    }
  }

  private void await() {
    drain();
    pickUp();
  }

  /** Waits for the background exchange, if there is one, and rethrows its failure. */
  void drain() {
    if (running) {
      long startNs = System.nanoTime();
      world.awaitErrands();
      waitedNs += System.nanoTime() - startNs;
      running = false;
      Throwable thrown = failure;
      failure = null;
      if (thrown instanceof Error error) {
        throw error;
      } else if (thrown instanceof GradwireException failed) {
        // The background thread's stack does not show where the program was.
        failed.fillInStackTrace();
        throw failed;
      } else if (thrown != null) {
        throw (RuntimeException) thrown;
      }
      lastRound = finished;
    }
  }

  private Optional<Tensor> unsent() {
    return reducer.withState(residuals -> Optional.ofNullable(residuals.unsent()));
  }

  private void rebase(float decay) {
    own.rebase(unsent().orElse(null), decay);
    holdsResidual = true;
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The outcome is stored in fields.
  private void exchange(boolean overlaps) {
    await();
    // Weight each rank by its mean batch size. A rank with fewer steps already has a smaller
    // change.
    double weight = examples > 0 ? examples / Math.max(1, phase) : 1;
    boolean recovered = own.recover();
    rebase((float) spec.decay());
    if (recovered) {
      weights.markNotFinite();
    }
    phase = 0;
    examples = 0;
    boolean joining = world.view().isJoining();
    // A round that admits a joiner copies all of the communicator's models, so none of them may be
    // training meanwhile.
    boolean mayMoveOthers = world.settings().isElastic() && reducer.sharedModels() > 1;
    if (overlaps && !joining && !mayMoveOthers && state.goesBehind()) {
      try {
        world.later(() -> behind(weight));
      } catch (RuntimeException e) {
        state.cameBack();
        throw e;
      }
      running = true;
      return;
    }
    Round round = round(weight);
    pickUp();
    if (overlaps && !joining) {
      // The round ran in the foreground only because of joiners, so report it at the same point as
      // a background round.
      finished = round;
      running = true;
    } else {
      lastRound = round;
      rebase(1);
    }
  }

  private boolean behind(double weight) {
    try {
      finished = round(weight);
    } catch (RuntimeException | Error e) {
      failure = e;
    } finally {
      state.cameBack();
    }
    return true;
  }

  private Round round(double weight) {
    Round round =
        reducer.reduce(weights.change(), weight, call -> state.place(call, reducer.steps()));
    weights.apply(round);
    meeting.roundFinished(round);
    return round;
  }

  /** Exchanges the remaining progress, applies the others' rounds until all ranks have arrived, and adopts the shared weights. */
  void meet(boolean endsEpoch) {
    learner.reread();
    own.requireUntouched();
    boolean groupEndsEpoch = meetOnce(endsEpoch);
    // The others may still have batches, and have synced only in order to save.
    while (endsEpoch ? !groupEndsEpoch : meeting.wasOthersSave()) {
      groupEndsEpoch = meetOnce(endsEpoch);
    }
    // A worker that joined meanwhile may have arrived at the group's epoch end instead of a plain
    // sync.
    if (groupEndsEpoch && !endsEpoch) {
      model.countEpoch(true);
    }
    markSettled();
  }

  /** Returns whether the group ends an epoch at this barrier. */
  private boolean meetOnce(boolean endsEpoch) {
    meeting.begin();
    await();
    boolean flushes = spec.density() < 1 && spec.keep() > 0;
    if (phase > 0 && !flushes) {
      exchange(false);
    }
    boolean othersStepped = false;
    for (Round round = round(0); ModelState.isStep(round); round = round(0)) {
      meeting.othersStepped();
      lastRound = round;
      othersStepped = true;
    }
    pickUp();
    if (flushes) {
      flush(othersStepped);
    }
    boolean groupEndsEpoch = meeting.conclude(endsEpoch);
    phase = 0;
    settle();
    return groupEndsEpoch;
  }

  /** Merges the workers' unsent progress into the shared weights. */
  private void flush(boolean othersStepped) {
    own.recover();
    if (othersStepped) {
      // Otherwise the flush would undo a part of the rounds that the others made meanwhile.
      rebase(1);
    }
    Optional<Round> round = flush.run(() -> unflushedExamples);
    pickUp();
    if (round.isPresent() && holdsResidual) {
      unsent().ifPresent(weights::subtractFlushed);
    }
    lastRound = round.orElse(lastRound);
  }

  /** Saves a checkpoint, after running {@code syncAction} unless the weights are already synced. A worker that is joining saves nothing. */
  void save(Path folder, Runnable sync) {
    if (world.view().isJoining()) {
      LOG.warn(
          "Not saving to {}, since rank {} has yet to join or rejoin the group",
          folder,
          world.rank());
      return;
    }
    if (settled && model.batches() == 0) {
      learner.reread();
      own.requireUntouched();
      own.watchForChanges();
    } else {
      meeting.forSave(sync);
    }
    checkpoints.save(folder, model.step());
  }

  boolean isSettled() {
    return settled;
  }

  boolean load(Path folder, boolean resumes) {
    await();
    learner.refresh();
    Optional<Boolean> found = world.asMember(() -> checkpoints.load(folder, resumes));
    if (found.isEmpty()) {
      world.catchUp();
      pickUp();
      checkpoints.loadAsJoiner(
          folder, resumes, model.step(), (reason, step) -> JoinerAbort.stopGroup(world, reason));
    } else if (found.get()) {
      phase = 0;
      settle();
      markSettled();
    }
    return found.orElse(true);
  }

  /** Returns whether all ranks are closing. Unlike a sync, this does not wait for ranks that still have batches, because an exception may be leaving the try block that closes the replica. */
  boolean closesWithAll() {
    drain();
    if (!world.isIntact()) {
      return false;
    }
    await();
    if (world.view().isJoining()) {
      return false;
    }
    try {
      world.gather(
          world.settings().isElastic() ? Call.yielding(CLOSING) : Call.of(CLOSING), new byte[0]);
      return true;
    } catch (GaveWayException e) {
      LOG.warn(
          "Rank {} has closed its replica while the others train, and so has left the group; it"
              + " keeps its own weights",
          world.rank());
      return false;
    }
  }

  @Override
  public void close() {
    release();
    checkpoints.close();
  }

  /** Closing the reducer waits for a background exchange, which uses the kernels' arrays. */
  private void release() {
    try {
      reducer.close();
    } finally {
      kernels.close();
    }
  }
}
