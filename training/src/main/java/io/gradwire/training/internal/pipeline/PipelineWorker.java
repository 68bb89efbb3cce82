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
import io.gradwire.training.DataAssignment;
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
import java.util.Map;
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
 * <p>A call that fails leaves the stages inconsistent, so it ends the pipeline on every worker, or
 * in an elastic job takes this worker out of it. The one exception is a checkpoint that cannot be
 * written or read, since all workers learn of that together.
 */
public final class PipelineWorker<T> implements Pipeline<T> {

  private final StageCoordinates coordinates;
  private final PipelineStage<T> stage;
  private final PipelinePeers<T> peers;
  private final DefaultReplica replica;
  private final ReducerStrategy strategy;
  private final GroupCheckpointer checkpointer;
  private final ClosedRunRegistry closedRuns;
  private final String split;
  private @Nullable Throwable failure;
  private boolean closed;

  private PipelineWorker(
      StageCoordinates coordinates,
      PipelineStage<T> stage,
      PipelinePeers<T> peers,
      PipelineOptions options,
      ClosedRunRegistry closedRuns,
      String split) {
    this.coordinates = coordinates;
    this.stage = stage;
    this.peers = peers;
    this.closedRuns = closedRuns;
    this.split = split;
    DefaultReplica openedReplica = null;
    GroupCheckpointer.LineageStore lineage;
    try {
      openedReplica =
          (DefaultReplica)
              stage.replicate(peers.stageReplicas(), ReplicaOptions.of(options.gradients()));
      replica = openedReplica;
      if (!coordinates.isFirst()) {
        replica.progress().ignoreSamples();
      }
      // A sub-group never uses parameter servers.
      strategy = (ReducerStrategy) replica.strategy();
      lineage = GroupCheckpointer.LineageStore.inMemory(closedRuns.lineageFor(id()));
      peers.start(replica, lineage);
    } catch (RuntimeException | Error e) {
      peers.abandon(e);
      try (peers;
          Replica made = openedReplica) {
        peers.closeChannels();
      } catch (RuntimeException closing) {
        e.addSuppressed(closing);
      }
      throw e;
    }
    ReplicaGroup all = peers.all();
    checkpointer =
        new GroupCheckpointer(
            all,
            new StageCheckpoint(
                all,
                coordinates,
                replica,
                strategy,
                () -> peers.schedule().map(PipelineSchedule::channels).orElse(Map.of())),
            lineage);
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
    CallSignature configSignature = configSignature("pipeline", options, split);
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
      Optional<Long> nonce = checkAllRanks(world, configSignature, "");
      PipelinePeers<T> peers =
          world.settings().isElastic()
              ? new ElasticPipelinePeers<>(
                  world,
                  coordinates,
                  stage,
                  options,
                  configSignature("pipeline call", options, split),
                  nonce)
              : new FixedPipelinePeers<>(
                  world, coordinates, stage, options, "pipeline" + nonce.orElseThrow());
      return new PipelineWorker<>(
          coordinates, stage, peers, options, ClosedRunRegistry.of(world), split);
    } catch (RuntimeException | Error e) {
      try (stage) {
        throw e;
      }
    }
  }

  private static CallSignature configSignature(
      String title, PipelineOptions options, String split) {
    return CallSignature.of(title)
        .with(SignatureField.PIPELINE_SHAPE, options.stages(), options.microBatches())
        .with(SignatureField.OPTION, "activations", options.activations().compression())
        .with(SignatureField.OPTION, "gradients", options.gradients())
        .with(SignatureField.MODEL_DETAIL, split);
  }

  /**
   * Fails if any rank reports an error, and otherwise returns a number that no earlier pipeline
   * had. Returns empty on a worker that is joining a running job.
   */
  private static Optional<Long> checkAllRanks(
      GroupCommunicator world, CallSignature configSignature, String error) {
    return world.callIfMember(
        () -> {
          Optional<String> firstError =
              ReplicaGroup.of(world).gatherFirstError(configSignature, error);
          if (firstError.isPresent()) {
            throw new IllegalArgumentException(firstError.get());
          }
          return world.allReduce(Tensor.wrap(new float[1]), ReduceOp.SUM).number();
        });
  }

  /** Runs a pipeline call, and abandons the other workers if it throws. */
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
    peers.abandon(cause);
  }

  /** Returns false if a new worker has left the call out, because the others have passed it. */
  private boolean runOnAllStages(Operation operation, Runnable call) {
    return guard(
        () -> {
          boolean runs = peers.begin(operation);
          if (runs) {
            call.run();
          }
          return runs;
        });
  }

  @Override
  public OptionalDouble train(long[] samples, @Nullable T inputs, @Nullable T labels) {
    return guard(
        () -> {
          requireBatch(samples.length, inputs, labels);
          peers.schedule().ifPresent(schedule -> schedule.prefetch(samples));
          return lossIfLastStage(peers.train(samples, inputs, labels));
        });
  }

  @Override
  public OptionalDouble evaluate(int examples, @Nullable T inputs, @Nullable T labels) {
    return guard(
        () -> {
          requireBatch(examples, inputs, labels);
          return lossIfLastStage(peers.evaluate(examples, inputs, labels));
        });
  }

  private OptionalDouble lossIfLastStage(OptionalDouble loss) {
    return coordinates.isLast() ? loss : OptionalDouble.empty();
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
          peers.schedule().ifPresent(schedule -> schedule.prefetch(samples));
          return samples;
        });
  }

  @Override
  public DataAssignment assignData(long size, int batchSize, long seed) {
    return replica.assignStageData(
        this, size, batchSize, seed, peers::seeksCallAfterEpoch, this::endEpoch);
  }

  @Override
  public List<Integer> missingShards() {
    return peers.stoppedReplicas();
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
          stage.gatherFullModel(peers::broadcastStage);
        });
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

  /** A new worker that leaves the call out has the running model, and so returns true. */
  private boolean runCheckpointOperation(Operation operation, BooleanSupplier work) {
    boolean runs =
        runOnAllStages(
            operation,
            () -> {
              peers.flush();
              strategy.awaitExchange();
              // A replica that still trains waits in its stage's group, and would never reach a
              // call in the group of all workers. So detect the mismatch here.
              peers
                  .stageReplicas()
                  .gather(
                      CallSignature.of(operation == Operation.SAVE ? "save" : "restore"),
                      new byte[0]);
              if (operation == Operation.SAVE) {
                strategy.equalizeWeights();
              }
            });
    try {
      return !runs || work.getAsBoolean();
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
    return peers.activationBytesSent();
  }

  @Override
  public boolean isReplicaRunning() {
    return !closed && failure == null && peers.schedule().isPresent();
  }

  @Override
  public long step() {
    return replica.step();
  }

  @Override
  public long epoch() {
    long epoch = replica.epoch();
    peers.onEpochRead(epoch);
    return epoch;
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
    try {
      peers.flush();
      if (peers.beginClose()) {
        strategy.equalizeWeights();
        stage.gatherFullModel(peers::broadcastStage);
      }
    } catch (RuntimeException | Error e) {
      fail(e);
      throw e;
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
    try (peers;
        stage;
        replica) {
      try {
        if (failure == null && peers.isIntact()) {
          gatherFullModelOnClose();
        }
      } finally {
        peers.closeChannels();
      }
    } finally {
      checkpointer.close();
      closedRuns.recordClose(id(), checkpointer.lineage(), replica.step());
    }
  }
}
