package io.gradwire.spark;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.spark.internal.BarrierJob;
import io.gradwire.transport.internal.trust.KeyIdentity;
import java.util.Iterator;
import java.util.List;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.function.Function2;
import org.apache.spark.api.java.function.VoidFunction;
import org.jspecify.annotations.Nullable;

/**
 * Runs a training function on all partitions of an RDD at once, with each task as one rank of a
 * group.
 *
 * <pre>{@code
 * List<float[]> weights =
 *     GradwireSpark.run(examples.repartition(8), (world, rows) -> train(world, rows));
 * }</pre>
 *
 * <p>For a {@code Dataset} pass {@code dataset.javaRDD()}, and for an {@code RDD} {@code
 * rdd.toJavaRDD()}.
 */
public final class GradwireSpark {
  private GradwireSpark() {}

  /** Runs {@code training} with the settings from the executors' environment variables. */
  public static <T, R extends @Nullable Object> List<R> run(
      JavaRDD<T> rows, Function2<Communicator, Iterator<T>, R> training) {
    return run(rows, builder -> {}, training);
  }

  /**
   * Runs {@code training} in a barrier stage, with one rank for each partition, and blocks until
   * all ranks have returned. If an executor or the group is lost, every rank runs the function
   * again, so the function should begin by resuming from its checkpoint.
   *
   * <p>Task slots that other jobs occupy are waited for without limit. Under a local master, too
   * few slots fail at once. A frozen executor fails the attempt 10 s after the peer timeout.
   *
   * <p>If Spark itself refuses or cancels the job, its {@code SparkException} is thrown.
   *
   * @param settings configures the communicator in each task. The rank, size, coordinator, secret
   *     and minimum number of members are set afterwards, and override it. To resume a checkpoint
   *     that was saved under another {@code GRADWIRE_JOB}, set that job name here.
   * @param training gets a connected communicator and its partition's rows, which may be empty. The
   *     communicator is closed when the function returns. If a call on the communicator throws
   *     because the group has failed, the attempt fails, even if the function catches the
   *     exception.
   * @return each rank's result, nulls included, in rank order
   * @throws IllegalArgumentException if there are no partitions, or more than a group can have
   * @throws IllegalStateException if the partitions cannot all run at once, a result cannot be
   *     serialized, or a rank threw an exception of its own, which is then the cause; none of these
   *     is retried
   * @throws MismatchException if the ranks' calls differ
   * @throws GroupLostException if every attempt lost an executor or the group, or this thread was
   *     interrupted
   */
  public static <T, R extends @Nullable Object> List<R> run(
      JavaRDD<T> rows,
      VoidFunction<Communicator.Builder> settings,
      Function2<Communicator, Iterator<T>, R> training) {
    return new BarrierJob<T, R>(
            requireNonNull(rows, "rows"),
            requireNonNull(settings, "settings"),
            requireNonNull(training, "training"),
            KeyIdentity::newSecret)
        .run();
  }
}
