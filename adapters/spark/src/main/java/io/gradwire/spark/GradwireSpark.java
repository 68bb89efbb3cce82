package io.gradwire.spark;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.spark.internal.Run;
import io.gradwire.transport.internal.trust.Identity;
import java.util.Iterator;
import java.util.List;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.function.Function2;
import org.apache.spark.api.java.function.VoidFunction;
import org.jspecify.annotations.Nullable;

/**
 * Runs a function on all partitions at once, as the ranks of one group.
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

  /** Runs with the settings of the executors' environment. */
  public static <T, R extends @Nullable Object> List<R> run(
      JavaRDD<T> rows, Function2<Communicator, Iterator<T>, R> training) {
    return run(rows, builder -> {}, training);
  }

  /**
   * Runs {@code training} in a barrier stage, with one rank for each partition, and blocks until
   * all have returned. If an executor or the group is lost, every rank runs again from the top, so
   * the function should begin by resuming from its checkpoint.
   *
   * <p>What Spark itself refuses or cancels is thrown as Spark's own {@code SparkException}.
   *
   * @param settings runs in each task before it joins. The rank, size, coordinator, job name,
   *     secret and minimum of members are set after it.
   * @param training gets a connected communicator, which is closed for it, and its partition's
   *     rows, which may be none. If one of the communicator's calls throws because the group has
   *     failed, the attempt fails, even if the function catches that and returns.
   * @return each rank's result, nulls included, in the order of ranks
   * @throws IllegalArgumentException if there is no partition, or more than a group can have
   * @throws IllegalStateException if the partitions cannot all run at once, or a rank threw an
   *     exception of its own, which is then the cause; neither is tried again
   * @throws MismatchException if the ranks' calls differ
   * @throws GroupLostException if every attempt was lost, or this thread was interrupted
   */
  public static <T, R extends @Nullable Object> List<R> run(
      JavaRDD<T> rows,
      VoidFunction<Communicator.Builder> settings,
      Function2<Communicator, Iterator<T>, R> training) {
    return new Run<T, R>(
            requireNonNull(rows, "rows"),
            requireNonNull(settings, "settings"),
            requireNonNull(training, "training"),
            Identity::newSecret)
        .results();
  }
}
