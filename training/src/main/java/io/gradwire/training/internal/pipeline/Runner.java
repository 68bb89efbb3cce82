package io.gradwire.training.internal.pipeline;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.wire.Fields;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.internal.Checkpoints;
import io.gradwire.training.internal.ClosedRuns;
import io.gradwire.training.internal.Company;
import io.gradwire.training.internal.SynchronousReplica;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Implements {@link Pipeline} on one worker. Its {@link Schedule} moves micro-batches along the replica's stages, and a {@link SynchronousReplica} makes each update together with the same stage of the other replicas.
 *
 * <p>A call that fails leaves the stages inconsistent, so it ends the pipeline on every worker. The one exception is a checkpoint that cannot be written or read, since all workers learn of that together.
 */
public final class Runner<T> implements Pipeline<T> {
  private static final int MAX_COMPLAINT_CHARS = 1000;

  private final Place place;
  private final Stage<T> stage;
  private final Groups groups;
  private final Relay relay;
  private final SynchronousReplica replica;
  private final Schedule<T> schedule;
  private final Checkpoints checkpoints;
  private final ClosedRuns runs;
  private final String split;
  private @Nullable Throwable failure;
  private boolean closed;

  private Runner(
      Place place,
      Stage<T> stage,
      Groups groups,
      PipelineOptions options,
      ClosedRuns runs,
      String split) {
    this.place = place;
    this.stage = stage;
    this.groups = groups;
    this.runs = runs;
    this.split = split;
    relay = new Relay(groups.chain, place);
    SynchronousReplica replicated = null;
    Schedule<T> scheduled = null;
    try {
      replicated = stage.replicate(groups.twins, options.gradients());
      replica = replicated;
      scheduled = new Schedule<>(stage, place, options, groups.all, relay);
      schedule = scheduled;
      groups.all.gather(
          Call.of("pipeline")
              .with("a model at step " + replica.step(), "start every stage from the same step"),
          new byte[0]);
    } catch (RuntimeException | Error e) {
      groups.abandon(e);
      try (Groups ours = groups;
          Replica made = replicated;
          Schedule<T> opened = scheduled) {
        throw e;
      }
    }
    Company all = Company.of(groups.all);
    checkpoints =
        new Checkpoints(all, new StageFiles(all, place, replica, schedule.ends()), runs.open(id()));
  }

  private ClosedRuns.ModelId id() {
    return new ClosedRuns.ModelId(List.of(split), null, replica.step());
  }

  /**
   * Starts a pipeline on every rank of the world, or on none.
   * @param split describes how the model is split, in the same text on all ranks
   * @param stages creates this worker's stage, or throws if the model cannot be split
   */
  public static <T> Pipeline<T> open(
      Communicator communicator,
      PipelineOptions options,
      String split,
      Function<Place, Stage<T>> stages) {
    Member world = Member.of(communicator);
    if (world.settings().isElastic()) {
      throw new IllegalArgumentException(
          "a pipeline cannot go on without one of its workers; unset GRADWIRE_MIN_MEMBERS, and"
              + " resume from a checkpoint after a loss");
    }
    Call terms = terms(options, split);
    Place place;
    Stage<T> stage;
    try {
      place = Place.of(world.rank(), world.size(), options.stages());
      stage = stages.apply(place);
    } catch (RuntimeException e) {
      try {
        agree(world, terms, e instanceof IllegalArgumentException ? "" + e.getMessage() : "" + e);
      } catch (IllegalArgumentException echo) {
        // Throw the original exception below, which has the better stack trace.
      } catch (GradwireException worse) {
        worse.addSuppressed(e);
        throw worse;
      }
      throw e;
    }
    try {
      return new Runner<>(
          place,
          stage,
          new Groups(world, place, agree(world, terms, "")),
          options,
          ClosedRuns.of(world),
          split);
    } catch (RuntimeException | Error e) {
      try (stage) {
        throw e;
      }
    }
  }

  private static Call terms(PipelineOptions options, String split) {
    String remedy = "configure every rank alike";
    return Call.of("pipeline")
        .with(options.stages() + " stages", remedy)
        .with(options.microBatches() + " micro-batches", remedy)
        .with("activations as " + options.activations().compression(), remedy)
        .with("gradients as " + options.gradients(), remedy)
        .with(split, remedy);
  }

  /** Fails if any rank reports an error, and otherwise returns an unused name for the groups. */
  private static String agree(Member world, Call terms, String complaint) {
    String note = complaint.substring(0, Math.min(complaint.length(), MAX_COMPLAINT_CHARS));
    world
        .gather(terms, note.getBytes(UTF_8))
        .forEach(
            (rank, text) -> {
              if (text.length > 0) {
                throw new IllegalArgumentException(
                    "on rank " + rank + ", " + Fields.printable(new String(text, UTF_8)));
              }
            });
    return "pipeline" + world.allReduce(Tensor.wrap(new float[1]), ReduceOp.SUM).number();
  }

  /** Runs a pipeline call, and ends the pipeline on every worker if it throws. */
  private <R> R guard(Supplier<R> call) {
    if (closed) {
      throw new IllegalStateException("the pipeline is closed");
    }
    if (failure != null) {
      throw new GroupLostException(
          "the pipeline failed earlier; close it, and resume from a checkpoint (" + failure + ")");
    }
    try {
      return call.get();
    } catch (RuntimeException | Error e) {
      fail(e);
      throw e;
    }
  }

  private void fail(Throwable cause) {
    failure = cause;
    groups.abandon(cause);
  }

  private void together(Relay.Cue cue, Runnable call) {
    guard(
        () -> {
          relay.cue(cue, step(), 0);
          call.run();
          return cue;
        });
  }

  @Override
  public OptionalDouble train(long[] samples, @Nullable T inputs, @Nullable T labels) {
    return guard(
        () -> {
          requireBatch(samples.length, inputs, labels);
          schedule.prefetch(samples);
          relay.cue(Relay.Cue.TRAIN, step(), samples.length);
          double loss = schedule.train(samples, inputs, labels);
          stage.update(samples.length);
          return reported(loss);
        });
  }

  @Override
  public OptionalDouble evaluate(int examples, @Nullable T inputs, @Nullable T labels) {
    return guard(
        () -> {
          requireBatch(examples, inputs, labels);
          relay.cue(Relay.Cue.EVALUATE, step(), examples);
          return reported(schedule.evaluate(examples, inputs, labels));
        });
  }

  private OptionalDouble reported(double loss) {
    return place.isLast() ? OptionalDouble.of(loss) : OptionalDouble.empty();
  }

  private void requireBatch(int examples, @Nullable T inputs, @Nullable T labels) {
    if (examples < 1) {
      throw new IllegalArgumentException(
          "the batch has " + examples + " examples; call endEpoch() when there are no more");
    }
    if (place.isFirst()) {
      requireExamples(examples, inputs, "inputs");
    }
    if (place.isLast()) {
      requireExamples(examples, labels, "labels");
    }
  }

  private void requireExamples(int examples, @Nullable T batch, String what) {
    if (batch == null) {
      throw new IllegalArgumentException(place + " reads the " + what + ", which are null");
    }
    if (stage.examplesIn(batch) != examples) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the batch has %d examples, but its %s have %d; put the examples in the first"
                  + " dimension",
              examples,
              what,
              stage.examplesIn(batch)));
    }
  }

  @Override
  public void prefetch(long[] samples) {
    requireNonNull(samples, "samples");
    guard(
        () -> {
          schedule.prefetch(samples);
          return samples;
        });
  }

  @Override
  public void endEpoch() {
    together(Relay.Cue.END_EPOCH, stage::endEpoch);
  }

  @Override
  public void sync() {
    together(
        Relay.Cue.SYNC,
        () -> {
          replica.sync();
          assemble();
        });
  }

  private void assemble() {
    stage.assemble((weights, owner) -> groups.chain.broadcast(weights, owner));
  }

  @Override
  public void save(Path folder) {
    withFiles(
        Relay.Cue.SAVE,
        () -> {
          checkpoints.saveTogether(requireNonNull(folder, "folder"), replica.step());
          return true;
        });
  }

  @Override
  public boolean resume(Path folder) {
    return load(folder, true);
  }

  private boolean load(Path folder, boolean resumes) {
    return withFiles(
        Relay.Cue.RESTORE, () -> checkpoints.load(requireNonNull(folder, "folder"), resumes));
  }

  @Override
  public void restore(Path folder) {
    if (!load(folder, false)) {
      throw new CheckpointException(
          folder
              + " holds no whole checkpoint of a pipeline on any rank; give the folder that save()"
              + " wrote to, or call resume() to start afresh without one");
    }
  }

  private boolean withFiles(Relay.Cue cue, BooleanSupplier work) {
    together(
        cue,
        () -> {
          schedule.flush();
          // A replica that still trains waits in its stage's group, and would never reach a call in
          // the group of all workers. So detect the mismatch here.
          groups.twins.gather(Call.of(cue == Relay.Cue.SAVE ? "save" : "restore"), new byte[0]);
        });
    try {
      return work.getAsBoolean();
    } catch (CheckpointException | UncheckedIOException onEveryRank) {
      throw onEveryRank;
    } catch (RuntimeException | Error e) {
      fail(e);
      throw e;
    }
  }

  @Override
  public int stage() {
    return place.stage();
  }

  @Override
  public int replica() {
    return place.replica();
  }

  @Override
  public int replicas() {
    return place.replicas();
  }

  @Override
  public long activationBytesSent() {
    return schedule.ends().values().stream().mapToLong(ActivationChannel::bytesSent).sum();
  }

  @Override
  public long step() {
    return replica.step();
  }

  @Override
  public long epoch() {
    return replica.epoch();
  }

  @Override
  public Compression compression() {
    return replica.compression();
  }

  @Override
  public Optional<Round> lastRound() {
    return replica.lastRound();
  }

  /** Gathers the other stages' weights, so that a model with only one trained stage is not taken for the result. */
  private void assembleAtClose() {
    if (stage.needsAssembly()) {
      try {
        relay.cue(Relay.Cue.CLOSE, step(), 0);
        assemble();
      } catch (RuntimeException | Error e) {
        fail(e);
        throw e;
      }
    }
  }

  /** The group of this stage's replicas closes last, since only its members wait for each other on closing. By then any stage that still waits for this one has been notified. */
  @Override
  public void close() {
    if (closed) {
      return;
    }
    closed = true;
    try (groups;
        stage;
        replica;
        Member all = groups.all;
        Member chain = groups.chain;
        schedule) {
      if (failure == null && groups.areIntact()) {
        schedule.flush();
        assembleAtClose();
      }
    } finally {
      checkpoints.close();
      runs.close(id(), checkpoints.lineage(), replica.step());
    }
  }
}
