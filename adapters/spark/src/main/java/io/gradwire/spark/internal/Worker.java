package io.gradwire.spark.internal;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.internal.group.Member;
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

/** The function that each Spark task runs: it joins the group and calls the training function. It returns the result with an empty byte array, or else an encoded {@link Failure}. It returns failures because, if it threw them, Spark would report whichever rank failed first and not the root cause. */
final class Worker<T, R extends @Nullable Object>
    extends AbstractFunction1<scala.collection.Iterator<T>, Tuple2<R, byte[]>>
    implements Serializable {
  private static final Logger LOG = LoggerFactory.getLogger(Worker.class);

  private final int size;
  private final Rendezvous.Ticket ticket;
  private final VoidFunction<Communicator.Builder> settings;
  private final Function2<Communicator, Iterator<T>, R> training;

  Worker(
      int size,
      Rendezvous.Ticket ticket,
      VoidFunction<Communicator.Builder> settings,
      Function2<Communicator, Iterator<T>, R> training) {
    this.size = size;
    this.ticket = ticket;
    this.settings = settings;
    this.training = training;
  }

  @Override
  public Tuple2<R, byte[]> apply(scala.collection.Iterator<T> partition) {
    TaskContext task = TaskContext.get();
    Rows<T> rows = new Rows<>(partition);
    try (KillWatch watch = new KillWatch(task)) {
      return new Tuple2<>(joinAndTrain(task, watch, rows), new byte[0]);
    } catch (OutOfMemoryError e) {
      // Let Spark replace the executor.
      throw e;
    } catch (Exception | Error e) {
      KillWatch.requireAlive(task);
      BlockManagerId here = SparkEnv.get().blockManager().blockManagerId();
      String who =
          String.format(
              Locale.ROOT,
              "rank %d of %d, on executor %s at %s,",
              task.partitionId(),
              size,
              here.executorId(),
              here.host());
      if (rows.haveFailed()) {
        // Spark must see this failure, so that it recomputes lost shuffle output.
        throw new IllegalStateException(who + " could not read its rows: " + e, e);
      }
      LOG.warn("Rank {} has failed", task.partitionId(), e);
      return new Tuple2<>(null, Failure.of(who, e).encode());
    }
  }

  private R joinAndTrain(TaskContext task, KillWatch watch, Rows<T> rows) throws Exception {
    Communicator.Builder builder = Communicator.builder();
    settings.call(builder);
    builder.rank(task.partitionId()).size(size).minMembers(size);
    KillWatch.requireAlive(task);
    try (Communicator world = ticket.join(builder)) {
      return train(Member.of(world), watch, rows);
    }
  }

  private R train(Member world, KillWatch watch, Rows<T> rows) throws Exception {
    try {
      watch.guard(world);
      R result = training.call(world, rows);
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
