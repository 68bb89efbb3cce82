package io.gradwire.training.internal.pipeline;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.ActivationChannel;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.PipelineStage;
import io.gradwire.training.adapter.StageCoordinates;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.ClosedRunRegistry;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.pipeline.StageCallChecker.Operation;
import io.gradwire.training.internal.replica.DefaultReplica;
import io.gradwire.training.internal.replica.ReducerStrategy;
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
 * Implements {@link Pipeline} on one worker. Its {@link PipelineSchedule} moves micro-batches along
 * the replica's stages, and a {@link DefaultReplica} makes each update together with the same stage
 * of the other replicas.
 *
 * <p>A call that fails leaves the stages inconsistent, so it ends the pipeline on every worker. The
 * one exception is a checkpoint that cannot be written or read, since all workers learn of that
 * together.
 */
public final class PipelineWorker<T> implements Pipeline<T> {

  private final StageCoordinates coordinates;
  private final PipelineStage<T> stage;
  private final PipelineGroups groups;
  private final StageCallChecker callChecker;
  private final DefaultReplica replica;
  private final ReducerStrategy strategy;
  private final PipelineSchedule<T> schedule;
  private final GroupCheckpointer checkpointer;
  private final ClosedRunRegistry closedRuns;
  private final String split;
  private @Nullable Throwable failure;
  private boolean closed;

  private PipelineWorker(
      StageCoordinates coordinates,
      PipelineStage<T> stage,
      PipelineGroups groups,
      PipelineOptions options,
      ClosedRunRegistry closedRuns,
      String split) {
    this.coordinates = coordinates;
    this.stage = stage;
    this.groups = groups;
    this.closedRuns = closedRuns;
    this.split = split;
    callChecker = new StageCallChecker(groups.replicaStages, coordinates);
    DefaultReplica openedReplica = null;
    PipelineSchedule<T> openedSchedule = null;
    try {

      openedReplica =
          (DefaultReplica)
              stage.replicate(groups.stageReplicas, ReplicaOptions.of(options.gradients()));
      replica = openedReplica;
      if (!coordinates.isFirst()) {
        replica.progress().ignoreSamples();
      }
      // A sub-group never uses parameter servers.
      strategy = (ReducerStrategy) replica.strategy();
      openedSchedule = new PipelineSchedule<>(stage, coordinates, options, groups.all);
      schedule = openedSchedule;
      groups.all.gather(
          CallSignature.of("pipeline").with(SignatureField.STAGE_STEP, replica.step()),
          new byte[0]);
    } catch (RuntimeException | Error e) {
      groups.abandon(e);
      try (PipelineGroups ours = groups;
          Replica made = openedReplica;
          PipelineSchedule<T> opened = openedSchedule) {
        throw e;
      }
    }
    ReplicaGroup all = ReplicaGroup.of(groups.all);
    checkpointer =
        new GroupCheckpointer(
            all,
            new StageCheckpoint(all, coordinates, replica, strategy, schedule.channels()),
            closedRuns.lineageFor(id()));
  }

  private ClosedRunRegistry.ModelId id() {
    return new ClosedRunRegistry.ModelId(List.of(split), null, replica.step());
  }

  /** See {@link PipelineStage#openPipeline}. */
  public static <T> Pipeline<T> open(
      Communicator communicator,
      PipelineOptions options,
      String split,
      Function<StageCoordinates, PipelineStage<T>> stageFactory) {
    GroupCommunicator world = GroupCommunicator.of(communicator);
    if (world.settings().isElastic()) {
      throw new IllegalArgumentException(
          "a pipeline cannot go on without one of its workers; unset GRADWIRE_MIN_MEMBERS, and"
              + " resume from a checkpoint after a loss");
    }
    CallSignature configSignature = configSignature(options, split);
    StageCoordinates coordinates;
    PipelineStage<T> stage;
    try {
      coordinates = StageCoordinates.of(world.rank(), world.size(), options.stages());
      stage = stageFactory.apply(coordinates);
    } catch (RuntimeException e) {
      try {
        checkAllRanks(
            world,
            configSignature,
            e instanceof IllegalArgumentException ? "" + e.getMessage() : "" + e);
      } catch (IllegalArgumentException ownError) {
        // Throw the original exception below, which has the better stack trace.
      } catch (GradwireException groupFailure) {
        groupFailure.addSuppressed(e);
        throw groupFailure;
      }
      throw e;
    }
    try {
      return new PipelineWorker<>(
          coordinates,
          stage,
          new PipelineGroups(world, coordinates, checkAllRanks(world, configSignature, "")),
          options,
          ClosedRunRegistry.of(world),
          split);
    } catch (RuntimeException | Error e) {
      try (stage) {
        throw e;
      }
    }
  }

  private static CallSignature configSignature(PipelineOptions options, String split) {
    return CallSignature.of("pipeline")
        .with(SignatureField.PIPELINE_SHAPE, options.stages(), options.microBatches())
        .with(SignatureField.OPTION, "activations", options.activations().compression())
        .with(SignatureField.OPTION, "gradients", options.gradients())
        .with(SignatureField.MODEL_DETAIL, split);
  }

  /** Fails if any rank reports an error, and otherwise returns an unused name for the groups. */
  private static String checkAllRanks(
      GroupCommunicator world, CallSignature configSignature, String error) {
    Optional<String> firstError = ReplicaGroup.of(world).gatherFirstError(configSignature, error);
    if (firstError.isPresent()) {
      throw new IllegalArgumentException(firstError.get());
    }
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

  private void runOnAllStages(Operation operation, Runnable call) {
    guard(
        () -> {
          callChecker.announce(operation, step(), 0);
          call.run();
          return operation;
        });
  }

  @Override
  public OptionalDouble train(long[] samples, @Nullable T inputs, @Nullable T labels) {
    return guard(
        () -> {
          requireBatch(samples.length, inputs, labels);
          schedule.prefetch(samples);
          callChecker.announce(Operation.TRAIN, step(), samples.length);
          double loss = schedule.train(samples, inputs, labels);
          stage.update(samples.length);
          return lossIfLastStage(loss);
        });
  }

  @Override
  public OptionalDouble evaluate(int examples, @Nullable T inputs, @Nullable T labels) {
    return guard(
        () -> {
          requireBatch(examples, inputs, labels);
          callChecker.announce(Operation.EVALUATE, step(), examples);
          return lossIfLastStage(schedule.evaluate(examples, inputs, labels));
        });
  }

  private OptionalDouble lossIfLastStage(double loss) {
    return coordinates.isLast() ? OptionalDouble.of(loss) : OptionalDouble.empty();
  }

  private void requireBatch(int examples, @Nullable T inputs, @Nullable T labels) {
    if (examples < 1) {
      throw new IllegalArgumentException(
          "the batch has " + examples + " examples; call endEpoch() when there are no more");
    }
    if (coordinates.isFirst()) {
      requireExamples(examples, inputs, "inputs");
    }
    if (coordinates.isLast()) {
      requireExamples(examples, labels, "labels");
    }
  }

  private void requireExamples(int examples, @Nullable T batch, String what) {
    if (batch == null) {
      throw new IllegalArgumentException(coordinates + " reads the " + what + ", which are null");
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
    runOnAllStages(Operation.END_EPOCH, stage::endEpoch);
  }

  @Override
  public void sync() {
    runOnAllStages(
        Operation.SYNC,
        () -> {
          replica.sync();
          gatherFullModel();
        });
  }

  private void gatherFullModel() {
    stage.gatherFullModel((weights, owner) -> groups.replicaStages.broadcast(weights, owner));
  }

  @Override
  public void save(Path folder) {
    runCheckpointOperation(
        Operation.SAVE,
        () -> {
          checkpointer.saveTogether(requireNonNull(folder, "folder"), replica.step());
          return true;
        });
  }

  @Override
  public boolean resume(Path folder) {
    return load(folder, true);
  }

  private boolean load(Path folder, boolean resumes) {
    return runCheckpointOperation(
        Operation.RESTORE, () -> checkpointer.load(requireNonNull(folder, "folder"), resumes));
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

  private boolean runCheckpointOperation(Operation operation, BooleanSupplier work) {
    runOnAllStages(
        operation,
        () -> {
          schedule.flush();
          strategy.awaitExchange();
          // A replica that still trains waits in its stage's group, and would never reach a call in
          // the group of all workers. So detect the mismatch here.
          groups.stageReplicas.gather(
              CallSignature.of(operation == Operation.SAVE ? "save" : "restore"), new byte[0]);
          if (operation == Operation.SAVE) {
            strategy.equalizeWeights();
          }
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
    return coordinates.stage();
  }

  @Override
  public int replica() {
    return coordinates.replica();
  }

  @Override
  public int replicas() {
    return coordinates.replicas();
  }

  @Override
  public long activationBytesSent() {
    return schedule.channels().values().stream().mapToLong(ActivationChannel::bytesSent).sum();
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

  /**
   * Gathers the other stages' weights, so that a model with only one trained stage is not taken for
   * the result.
   */
  private void gatherFullModelOnClose() {
    if (stage.isFullModelStale()) {
      try {
        callChecker.announce(Operation.CLOSE, step(), 0);
        strategy.equalizeWeights();
        gatherFullModel();
      } catch (RuntimeException | Error e) {
        fail(e);
        throw e;
      }
    }
  }

  /**
   * The group of this stage's replicas closes last, since only its members wait for each other on
   * closing. By then any stage that still waits for this one has been notified.
   */
  @Override
  public void close() {
    if (closed) {
      return;
    }
    closed = true;
    try (groups;
        stage;
        replica;
        GroupCommunicator all = groups.all;
        GroupCommunicator replicaStages = groups.replicaStages;
        schedule) {
      if (failure == null && groups.areIntact()) {
        schedule.flush();
        gatherFullModelOnClose();
      }
    } finally {
      checkpointer.close();
      closedRuns.recordClose(id(), checkpointer.lineage(), replica.step());
    }
  }
}
