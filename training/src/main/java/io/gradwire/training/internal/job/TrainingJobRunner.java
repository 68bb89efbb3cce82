package io.gradwire.training.internal.job;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.TrainingOptions;
import io.gradwire.training.adapter.TrainingLoop;
import io.gradwire.training.internal.replica.AssignedBatches;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One worker's part of {@link TrainingLoop#run}. */
public final class TrainingJobRunner {
  private static final Logger LOG = LoggerFactory.getLogger(TrainingJobRunner.class);

  private record AttachedModel(TrainingLoop loop, Replica replica) implements AutoCloseable {
    @Override
    public void close() {
      loop.close(replica);
    }
  }

  private final TrainingLoop loop;
  private final long samples;
  private final TrainingOptions options;
  private final Path folder;
  private ModelExport export;
  private boolean hasFinalWeights;
  private volatile @Nullable ShutdownHandover shutdown;

  public TrainingJobRunner(TrainingLoop loop, long samples, TrainingOptions options) {
    this.loop = loop;
    this.samples = samples;
    this.options = options;
    folder = options.folder();
    AtomicFile.requireNoUrl(folder);
    export = new ModelExport(folder, options.epochs());
  }

  public Optional<Path> run() {
    try {
      // A finished job has no group to join, and a worker must not wait for one.
      if (options.communicator().isPresent() || !export.isDone()) {
        trainUnlessFinishedMeanwhile();
      }
      if (!hasFinalWeights) {
        loadFinalWeights();
      }
      return export.result();
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot read the data, or export the model to "
              + folder
              + ": "
              + AtomicFile.describeFailure(e)
              + "; correct that and run the job again, which resumes from its checkpoint",
          e);
    }
  }

  /** Does what SIGTERM does, once the group has formed. Any thread may call it. */
  void requestStop() {
    requireNonNull(shutdown).request();
  }

  private void trainUnlessFinishedMeanwhile() throws IOException {
    Optional<Communicator> given = options.communicator();
    try (Communicator own = given.isPresent() ? null : Communicator.fromEnvironment()) {
      train(given.orElseGet(() -> requireNonNull(own)));
    } catch (GroupLostException e) {
      if (!export.isDone()) {
        throw e;
      }
      LOG.debug("The group has ended, and has exported the model", e);
    }
  }

  private ReplicaOptions replicaOptions(WorkerSettings settings) {
    return options
        .replica()
        .orElseGet(
            () -> ReplicaOptions.of(settings.serverSettings().hasServers() ? "int4" : "local"));
  }

  private void train(Communicator world) throws IOException {
    WorkerSettings settings = WorkerContext.of(world).settings();
    try (ShutdownHandover handover = new ShutdownHandover(world)) {
      shutdown = handover;
      try (AttachedModel model =
          new AttachedModel(loop, loop.open(world, replicaOptions(settings)))) {
        trainEpochs(world, model.replica, handover);
        finish(world, model.replica, settings);
      } catch (GradwireException | IllegalStateException e) {
        if (handover.isRequested() && !(e instanceof CancellationException)) {
          throw (CancellationException) cancelled(world).initCause(e);
        }
        throw e;
      }
    }
  }

  private AssignedBatches assignData(Replica replica) {
    return (AssignedBatches) replica.assignData(samples, options.batchSize(), options.seed());
  }

  /** A save after the last batch has the final weights, but has not counted the epoch. */
  private boolean isTrained(Replica replica, AssignedBatches data) {
    return replica.epoch() + (data.isEpochTrained() ? 1 : 0) >= options.epochs();
  }

  private void trainEpochs(Communicator world, Replica replica, ShutdownHandover handover)
      throws IOException {
    AssignedBatches data = assignData(replica);
    boolean resumed = replica.resume(folder);
    // The export is never overwritten, so what this run trained would be lost.
    if (export.isDone() && !world.view().isJoining() && !(resumed && isTrained(replica, data))) {
      throw noFinalCheckpoint(resumed ? describeEarlier(replica) : "there is none");
    }
    if (!resumed && replica.epoch() >= options.epochs()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the model has been trained for %d epochs already, and epochs(%d) counts those too;"
                  + " ask for more, or set the model's count to 0",
              replica.epoch(),
              options.epochs()));
    }
    WorkerSettings settings = WorkerContext.of(world).settings();
    if (!resumed && settings.isElastic() && replicaOptions(settings).shardedWeights().isPresent()) {
      // The survivors of a lost shard can go on only from a checkpoint.
      replica.save(folder);
    }
    data.saveEvery(options.saveEvery(), folder);
    data.setGuard(
        saved -> {
          if (handover.isRequested()) {
            saveAndLeave(world, replica, handover, saved);
          }
        });
    while (replica.epoch() < options.epochs()) {
      long before = replica.epoch();
      loop.trainEpoch(data);
      if (replica.epoch() == before) {
        throw new IllegalStateException(
            "trainEpoch has returned in the middle of an epoch; train on all of its batches");
      }
      replica.save(folder);
    }
  }

  /**
   * The others follow this worker into a sync, and save after it. That merges its unsent progress
   * under local updates, and loses no step if they are all being stopped.
   */
  private void saveAndLeave(
      Communicator world, Replica replica, ShutdownHandover handover, boolean saved) {
    boolean hasServers = WorkerContext.of(world).settings().serverSettings().hasServers();
    try {
      if (!saved && !hasServers && !world.view().isJoining()) {
        replica.sync();
        replica.save(folder);
      }
    } finally {
      handover.leave();
    }
    throw cancelled(world);
  }

  private CancellationException cancelled(Communicator world) {
    return new CancellationException(
        String.format(
            Locale.ROOT,
            "rank %d has stopped training, because its JVM is shutting down; start it again to"
                + " rejoin the job, or to resume from %s",
            world.rank(),
            folder));
  }

  private void finish(Communicator world, Replica replica, WorkerSettings settings)
      throws IOException {
    export = new ModelExport(folder, replica.epoch());
    if (settings.serverSettings().hasServers()) {
      replica.sync();
      replica.save(folder);
      hasFinalWeights = true;
      if (world.view().isLeader()) {
        export.runAlone(loop::export);
      }
      return;
    }
    if (replicaOptions(settings).shardedWeights().isPresent()) {
      // A resumed model holds rounded weights.
      replica.sync();
    }
    export.runTogether(GroupCommunicator.of(world), loop::export);
    hasFinalWeights = true;
  }

  /** Loads the job's last checkpoint, as a group of one. */
  private void loadFinalWeights() throws IOException {
    LOG.info("The job has finished, as {} shows; loading its last checkpoint", export.evidence());
    WorkerSettings job =
        options
            .communicator()
            .map(world -> WorkerContext.of(world).settings())
            .orElseGet(() -> WorkerSettings.read(System.getenv(), Map.of()));
    WorkerSettings alone =
        WorkerSettings.read(
            Map.of("GRADWIRE_JOB", job.transport().job()), Map.of(SettingKey.WORLD_SIZE, "1"));
    try (Communicator world = GroupCommunicator.alone(alone);
        AttachedModel model = new AttachedModel(loop, loop.open(world, replicaOptions(job)))) {
      Replica replica = model.replica;
      replica.restore(folder);
      if (replica.epoch() < options.epochs() && !isTrained(replica, assignData(replica))) {
        throw new CheckpointException(describeEarlier(replica));
      }
    } catch (CheckpointException e) {
      throw noFinalCheckpoint(e.getMessage());
    }
  }

  private static String describeEarlier(Replica replica) {
    return "the newest one is from step " + replica.step() + ", before the end";
  }

  private CheckpointException noFinalCheckpoint(@Nullable String reason) {
    return new CheckpointException(
        String.format(
            Locale.ROOT,
            "%s shows that this job has finished, but its last checkpoint cannot be loaded (%s);"
                + " use the exported model, or give a new job another folder",
            export.evidence(),
            reason));
  }
}
