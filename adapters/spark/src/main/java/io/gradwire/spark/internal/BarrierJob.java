package io.gradwire.spark.internal;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.internal.settings.WorkerSettings;
import java.io.Serializable;
import java.util.Iterator;
import java.util.List;
import java.util.Locale;
import java.util.function.Supplier;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.function.Function2;
import org.apache.spark.api.java.function.VoidFunction;
import org.apache.spark.rdd.RDD;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.runtime.AbstractFunction1;

/**
 * Implements {@code GradwireSpark.run} on the driver: submits a barrier stage, and retries it after
 * a lost executor or group.
 *
 * <p>Spark's own retries do not fit. Spark retries a barrier stage only if a shuffle follows it. It
 * then also retries the program's own errors, and waits forever if a lost executor is not replaced.
 */
public final class BarrierJob<T, R extends @Nullable Object> {
  private static final Logger LOG = LoggerFactory.getLogger(BarrierJob.class);
  private static final String MAX_ATTEMPTS_KEY = "spark.stage.maxConsecutiveAttempts";

  private final JavaRDD<T> rows;
  private final VoidFunction<Communicator.Builder> settings;
  private final Function2<Communicator, Iterator<T>, R> training;
  private final Supplier<String> secrets;

  /**
   * Each attempt takes a new secret from {@code secrets}, which locks out the workers of earlier
   * attempts.
   */
  public BarrierJob(
      JavaRDD<T> rows,
      VoidFunction<Communicator.Builder> settings,
      Function2<Communicator, Iterator<T>, R> training,
      Supplier<String> secrets) {
    this.rows = rows;
    this.settings = settings;
    this.training = training;
    this.secrets = secrets;
  }

  /** Runs attempts until one succeeds, and returns every rank's result. */
  public List<R> run() {
    int size = rows.getNumPartitions();
    if (size < 1 || size > WorkerSettings.MAX_SIZE) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the data has %d partitions, and each becomes a worker; repartition it to between 1"
                  + " and %d",
              size,
              WorkerSettings.MAX_SIZE));
    }
    try {
      return runAttempts(size);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new GroupLostException("the driver's thread was interrupted, so the run was cancelled");
    }
  }

  private List<R> runAttempts(int size) throws InterruptedException {
    SparkConf conf = rows.context().getConf();
    int maxAttempts = conf.getInt(MAX_ATTEMPTS_KEY, 4);
    TaskSlotCheck capacity = new TaskSlotCheck(rows.rdd(), size);
    capacity.awaitStartup();
    RDD<T> stage =
        rows.rdd().barrier().mapPartitions(new IdentityFunction<>(), true, rows.classTag());
    for (int attemptNumber = 1; ; attemptNumber++) {
      BarrierAttempt<R> attempt = new BarrierAttempt<>(capacity);
      SparkAttemptFailure failure;
      try (SparkAttemptCoordinator coordinator =
          new SparkAttemptCoordinator(conf, attemptNumber - 1, secrets.get())) {
        failure =
            attempt.run(
                stage,
                new SparkTrainingTask<>(
                    size, attemptNumber > 1, coordinator.joinInfo(), settings, training));
      }
      if (failure == null) {
        return attempt.results();
      }
      if (failure.kind() != SparkAttemptFailure.Kind.LOSS) {
        throw failure.toException("");
      }
      if (attemptNumber >= maxAttempts) {
        throw failure.toException(
            String.format(
                Locale.ROOT,
                "gave up after %d attempts; remove the cause, or raise %s. In the last attempt, ",
                attemptNumber,
                MAX_ATTEMPTS_KEY));
      }
      LOG.warn(
          "Attempt {} of {} failed, so all ranks start again: {}",
          attemptNumber,
          maxAttempts,
          failure);
      capacity.awaitReplacements();
    }
  }

  /**
   * The identity function. The stage only marks the RDD as a barrier; each attempt supplies the
   * task to run.
   */
  private static final class IdentityFunction<A> extends AbstractFunction1<A, A>
      implements Serializable {
    @Override
    public A apply(A rows) {
      return rows;
    }
  }
}
