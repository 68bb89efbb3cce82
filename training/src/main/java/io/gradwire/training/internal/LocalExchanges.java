package io.gradwire.training.internal;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.GaveWayException;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import io.gradwire.training.internal.local.LocalState;
import io.gradwire.training.internal.local.MeetingNote;
import io.gradwire.training.internal.local.SharedWeights;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.SortedMap;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A worker's part in local updates: it is told of each step of its own optimizer, and exchanges the
 * weights' changes.
 *
 * <p>At most one exchange runs behind the steps, and the next one waits for it. What is computed
 * therefore never depends on timing. A rank that has run out of steps goes on with rounds at weight
 * 0, until all have.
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
  private final LocalState state;
  private final Checkpoints checkpoints;

  /** The steps since the last exchange, and their examples. */
  private long phase;

  private double examples;

  /** Whether the worker's weights are the shared ones, and the others know. */
  private boolean settled = true;

  /**
   * The checksum of the worker's weights when they were made the shared ones, until a step begins.
   */
  private OptionalLong untouched = OptionalLong.empty();

  private long waitedNs;
  private boolean moved;
  private boolean running;
  private volatile @Nullable Round finished;
  private volatile @Nullable Throwable failure;
  private @Nullable Round lastRound;

  /** Makes the ranks' models equal, or gives this one the state of a group that is running. */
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
      state = new LocalState(weights, model.describe(), new Owner());
      checkpoints =
          new Checkpoints(
              Company.of(world),
              WholeFiles.KIND,
              new LocalFiles(world, reducer, weights, model, accumulator));
      reducer.share(state);
      if (world.asMember(() -> EqualStart.run(Company.of(world), model, true, 0)).isPresent()) {
        weights.startFrom(learner.weights());
      } else {
        world.catchUp();
        pickUp();
        LOG.info("Rank {} has the running group's model as of step {}", world.rank(), model.step());
      }
      markSettled();
    } catch (RuntimeException | Error e) {
      close();
      throw e;
    }
  }

  private final class Owner implements LocalState.Owner {
    @Override
    public LocalState.Position position() {
      return new LocalState.Position(model.step(), model.epoch(), model.modelEpoch(), phase);
    }

    @Override
    public Tensor optimizerState() {
      learner.refresh();
      return learner.optimizerState();
    }

    @Override
    public void overwritten() {
      learner.overwritten();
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

  /**
   * Goes on from the group's weights and counts, if this worker has caught up with those since it
   * last looked.
   */
  void pickUp() {
    LocalState.Move move = state.takeMove();
    if (move != null) {
      LocalState.Position to = move.to();
      long since = move.behind() ? phase : 0;
      model.setCounts(to.step() + since, to.epoch(), to.modelEpoch());
      phase = to.phase() + since;
      examples = 0;
      moved = true;
      settle();
    }
  }

  private void settle() {
    learner.refresh();
    weights.settle(learner.weights());
    learner.overwritten();
    untouched = OptionalLong.empty();
  }

  private void markSettled() {
    settled = true;
    untouched = OptionalLong.of(ownChecksum());
  }

  /** Leaves out statistics, which a forward pass may move. */
  private long ownChecksum() {
    learner.refresh();
    return kernels.crc32c(
        PartView.of(learner.layout(), Layout.Kind.COMPRESSED, Layout.Kind.DENSE, Layout.Kind.FROZEN)
            .in(learner.weights()));
  }

  /**
   * A change from outside would count as progress, of which the next meeting keeps only what top-k
   * has sent.
   */
  void requireUntouched() {
    if (untouched.isPresent() && untouched.getAsLong() != ownChecksum()) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "the weights of rank %d have changed outside a step, and %s would lose most of that"
                  + " change; close, change them on every rank, and start again",
              world.rank(),
              spec.name()));
    }
    untouched = OptionalLong.empty();
  }

  /** The optimizer has made a step, which the weights hold if {@link #isDue} said so. */
  void stepped(double stepExamples, boolean due) {
    phase++;
    examples += stepExamples;
    settled = false;
    untouched = OptionalLong.empty();
    if (due) {
      exchange(spec.overlap());
    }
  }

  private void await() {
    drain();
    pickUp();
  }

  /** Waits for the round that is behind, if there is one, and throws what that has thrown. */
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
      } else if (thrown != null) {
        throw (RuntimeException) thrown;
      }
      lastRound = finished;
    }
  }

  private void rebase(float decay) {
    learner.refresh();
    weights.rebase(
        learner.weights(),
        reducer.withState(own -> Optional.ofNullable(own.unsent())).orElse(null),
        decay);
    learner.overwritten();
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The outcome is left in fields.
  private void exchange(boolean overlaps) {
    await();
    // Ranks count by their usual batch. One with fewer steps has a smaller change as it is.
    double weight = examples > 0 ? examples / Math.max(1, phase) : 1;
    rebase((float) spec.decay());
    phase = 0;
    examples = 0;
    boolean joining = world.view().isJoining();
    // A round that lets a worker in copies all of the communicator's models, which must stand
    // still.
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
      // It ran here for a joiner's sake, and is reported as if it had not.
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
    return round;
  }

  /**
   * Exchanges what is left, applies the others' rounds until all have come here, and takes the
   * shared weights.
   */
  void meet(boolean endsEpoch) {
    learner.reread();
    requireUntouched();
    boolean groupEndsEpoch = meetOnce(endsEpoch);
    // The others may still have batches, and have come here only to save.
    while (endsEpoch && !groupEndsEpoch) {
      groupEndsEpoch = meetOnce(true);
    }
    // A worker that entered on the way may have come to another meeting than the one that it meant.
    if (groupEndsEpoch && !endsEpoch) {
      model.countEpoch(true);
    }
    markSettled();
  }

  /** Returns whether the meeting ends an epoch. */
  private boolean meetOnce(boolean endsEpoch) {
    moved = world.view().isJoining();
    await();
    if (phase > 0) {
      exchange(false);
    }
    for (Round round = round(0); ModelState.isStep(round); round = round(0)) {
      lastRound = round;
    }
    pickUp();
    byte[] own = new MeetingNote(endsEpoch, moved, model.step()).encode();
    SortedMap<Integer, byte[]> gathered = world.gather(Call.of("sync"), state::sameWeights, own);
    pickUp();
    List<MeetingNote> notes = gathered.values().stream().map(MeetingNote::decode).toList();
    gathered.forEach(
        (rank, note) -> {
          if (rank != world.rank()) {
            model.setStep(Math.max(model.step(), MeetingNote.decode(note).step()));
          }
        });
    phase = 0;
    settle();
    return MeetingNote.endsEpoch(notes);
  }

  /**
   * Runs {@code sync} first. A worker that is joining has nothing to save, and no weights to share.
   */
  void save(Path folder, Runnable sync) {
    if (world.view().isJoining()) {
      LOG.warn(
          "Not saving to {}, since rank {} has yet to join or rejoin the group",
          folder,
          world.rank());
      return;
    }
    sync.run();
    checkpoints.save(folder, model.step());
  }

  boolean isSettled() {
    return settled;
  }

  boolean resume(Path folder) {
    await();
    learner.refresh();
    Optional<Boolean> found = world.asMember(() -> checkpoints.restore(folder));
    if (found.isEmpty()) {
      world.catchUp();
      pickUp();
    } else if (found.get()) {
      phase = 0;
      examples = 0;
      settle();
      markSettled();
    }
    return found.orElse(true);
  }

  /**
   * Returns whether all ranks are closing. Unlike a sync, this does not wait for ranks that still
   * have batches: closing may be the end of a try block that an exception is leaving.
   */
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
          "Rank {} has closed its replica while the others train, and so has left the group; its"
              + " residuals are lost",
          world.rank());
      settle();
      return false;
    }
  }

  /** Waits for a round that is behind, which uses the arrays. */
  @Override
  public void close() {
    try {
      reducer.close();
    } finally {
      kernels.close();
    }
  }
}
