package io.gradwire.training.internal.pipeline;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.adapter.StageCoordinates;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.pipeline.StageCallChecker.Operation;
import io.gradwire.training.internal.replica.DefaultReplica;
import java.util.List;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * How a {@link PipelineWorker} works with the other workers: in groups that any loss ends, or in an
 * elastic job.
 */
interface PipelinePeers<T> extends AutoCloseable {
  int MAX_CAUSE_CHARS = 1000;

  /** The workers that run this stage. */
  GroupCommunicator stageReplicas();

  /** Every worker, for checkpoints. */
  ReplicaGroup all();

  /** Connects to the neighbouring stages, once this stage's replica is open. */
  void start(DefaultReplica replica, GroupCheckpointer.LineageStore lineage);

  /** Empty while this worker's replica of the pipeline is stopped. */
  Optional<PipelineSchedule<T>> schedule();

  /** Makes a step. Returns this stage's part of the loss, or empty if the batch was not run. */
  OptionalDouble train(long[] samples, @Nullable T inputs, @Nullable T labels);

  /** Returns this stage's part of the loss, or empty if the batch was not run. */
  OptionalDouble evaluate(int examples, @Nullable T inputs, @Nullable T labels);

  /**
   * Begins a call that the workers make together. Returns false if this worker must leave it out,
   * because the others have passed it.
   */
  boolean begin(Operation operation);

  /** Begins closing. Returns whether the workers now exchange their stages' weights. */
  boolean beginClose();

  /** Fills in a stage's weights from a worker that runs it. */
  void broadcastStage(Tensor weights, int stage);

  /** Waits for the unfinished sends to the neighbouring stages. */
  void flush();

  long activationBytesSent();

  /** Called when the program has read the epoch. */
  default void onEpochRead(long epoch) {}

  /** Whether a new worker must end its pass over the assigned batches to reach the others. */
  default boolean seeksCallAfterEpoch() {
    return false;
  }

  boolean isIntact();

  /** Ends every wait of the other workers for this one, and tells them the cause. */
  void abandon(Throwable cause);

  /** Closes all but {@link #stageReplicas}, so that no other stage waits for this one. */
  void closeChannels();

  @Override
  void close();

  /** The ranks whose positions pass a test. */
  static List<Integer> ranksWhere(StageCoordinates own, Predicate<StageCoordinates> test) {
    int size = own.stages() * own.replicas();
    return IntStream.range(0, size)
        .filter(rank -> test.test(StageCoordinates.of(rank, size, own.stages())))
        .boxed()
        .toList();
  }

  /** A worker's failure, as the other workers will report it. */
  static GradwireException describeFailure(StageCoordinates own, Throwable cause) {
    String text =
        cause instanceof GradwireException
            ? String.valueOf(cause.getMessage())
            : own + " failed with " + cause;
    String truncated = text.substring(0, Math.min(text.length(), MAX_CAUSE_CHARS));
    return cause instanceof MismatchException
        ? new MismatchException(truncated)
        : new GroupLostException(truncated);
  }

  /** The replicas that lacked a worker in the latest call. */
  default List<Integer> stoppedReplicas() {
    return List.of();
  }
}
