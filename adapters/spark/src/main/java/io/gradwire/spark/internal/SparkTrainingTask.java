package io.gradwire.spark.internal;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import java.io.Serializable;
import java.util.Iterator;
import java.util.Locale;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.function.Function2;
import org.apache.spark.api.java.function.VoidFunction;
import org.apache.spark.storage.BlockManagerId;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Tuple2;
import scala.runtime.AbstractFunction1;

/**
 * The function that each Spark task runs: it joins the group and calls the training function. It
 * returns the result with an empty byte array, or else an encoded {@link SparkAttemptFailure}. It
 * returns failures because, if it threw them, Spark would report whichever rank failed first and
 * not the root cause.
 */
final class SparkTrainingTask<T, R extends @Nullable Object>
    extends AbstractFunction1<scala.collection.Iterator<T>, Tuple2<R, byte[]>>
    implements Serializable {
  private static final Logger LOG = LoggerFactory.getLogger(SparkTrainingTask.class);

  private final int size;
  private final boolean isRetry;
  private final SparkAttemptCoordinator.JoinInfo joinInfo;
  private final VoidFunction<Communicator.Builder> settings;
  private final Function2<Communicator, Iterator<T>, R> training;

  SparkTrainingTask(
      int size,
      boolean isRetry,
      SparkAttemptCoordinator.JoinInfo joinInfo,
      VoidFunction<Communicator.Builder> settings,
      Function2<Communicator, Iterator<T>, R> training) {
    this.size = size;
    this.isRetry = isRetry;
    this.joinInfo = joinInfo;
    this.settings = settings;
    this.training = training;
  }

  @Override
  public Tuple2<R, byte[]> apply(scala.collection.Iterator<T> partition) {
    TaskContext task = TaskContext.get();
    PartitionIterator<T> partitionIterator = new PartitionIterator<>(partition);
    try (TaskKillMonitor killMonitor = new TaskKillMonitor(task)) {
      return new Tuple2<>(joinAndTrain(task, killMonitor, partitionIterator), new byte[0]);
    } catch (OutOfMemoryError e) {
      // Let Spark replace the executor.
      throw e;
    } catch (Exception | Error e) {
      TaskKillMonitor.requireAlive(task);
      BlockManagerId executor = SparkEnv.get().blockManager().blockManagerId();
      String rankDescription =
          String.format(
              Locale.ROOT,
              "rank %d of %d, on executor %s at %s,",
              task.partitionId(),
              size,
              executor.executorId(),
              executor.host());
      if (partitionIterator.hasFailed()) {
        // Spark must see this failure, so that it recomputes lost shuffle output.
        throw new IllegalStateException(rankDescription + " could not read its rows: " + e, e);
      }
      LOG.warn("Rank {} has failed", task.partitionId(), e);
      return new Tuple2<>(null, SparkAttemptFailure.of(rankDescription, e).encode());
    }
  }

  private R joinAndTrain(
      TaskContext task, TaskKillMonitor killMonitor, PartitionIterator<T> partitionIterator)
      throws Exception {
    Communicator.Builder builder = Communicator.builder();
    settings.call(builder);
    builder.rank(task.partitionId()).size(size).minMembers(size);
    TaskKillMonitor.requireAlive(task);
    try (Communicator world = joinInfo.join(builder)) {
      if (isRetry) {
        WorkerContext.of(world).markRetry();
      }
      return train(GroupCommunicator.of(world), killMonitor, partitionIterator);
    }
  }

  private R train(
      GroupCommunicator world, TaskKillMonitor killMonitor, PartitionIterator<T> partitionIterator)
      throws Exception {
    try {
      killMonitor.failOnKill(world);
      R result = training.call(world, partitionIterator);
      Throwable swallowed = world.thrownFailure().orElse(null);
      if (swallowed != null) {
        // The driver decides from the cause whether to retry.
        throw new IllegalStateException(
            "the function returned although its group had failed: " + swallowed.getMessage(),
            swallowed);
      }
      return result;
    } catch (Exception | Error e) {
      // Sends the reason to the other ranks, and keeps close() from waiting for them.
      world.abandon(new GroupLostException("its training function threw " + e));
      throw e;
    }
  }
}
