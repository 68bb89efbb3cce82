package io.gradwire.spark.internal;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.internal.settings.Settings;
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
 * Implements {@code GradwireSpark.run} on the driver: submits a barrier stage, and retries it after a lost executor or group.
 *
 * <p>Spark's own retries do not fit. Spark retries a barrier stage only if a shuffle follows it. It then also retries the program's own errors, and waits forever if a lost executor is not replaced.
 */
public final class Run<T, R extends @Nullable Object> {
  private static final Logger LOG = LoggerFactory.getLogger(Run.class);
  private static final String ATTEMPTS = "spark.stage.maxConsecutiveAttempts";

  private final JavaRDD<T> rows;
  private final VoidFunction<Communicator.Builder> settings;
  private final Function2<Communicator, Iterator<T>, R> training;
  private final Supplier<String> secrets;

  /** Each attempt takes a new secret from {@code secrets}, which locks out the workers of earlier attempts. */
  public Run(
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
  public List<R> results() {
    int size = rows.getNumPartitions();
    if (size < 1 || size > Settings.MAX_SIZE) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the data has %d partitions, and each becomes a worker; repartition it to between 1"
                  + " and %d",
              size,
              Settings.MAX_SIZE));
    }
    try {
      return retry(size);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new GroupLostException("the driver's thread was interrupted, so the run was cancelled");
    }
  }

  private List<R> retry(int size) throws InterruptedException {
    SparkConf conf = rows.context().getConf();
    int limit = conf.getInt(ATTEMPTS, 4);
    Slots slots = new Slots(rows.rdd(), size);
    slots.awaitFirst();
    RDD<T> stage = rows.rdd().barrier().mapPartitions(new Same<>(), true, rows.classTag());
    for (int number = 1; ; number++) {
      Attempt<R> attempt = new Attempt<>(slots);
      Failure failure;
      try (Rendezvous place = new Rendezvous(conf, number - 1, secrets.get())) {
        failure = attempt.make(stage, new Worker<>(size, place.ticket(), settings, training));
      }
      if (failure == null) {
        return attempt.results();
      }
      if (failure.kind() != Failure.Kind.LOSS) {
        throw failure.exception("");
      }
      if (number >= limit) {
        throw failure.exception(
            String.format(
                Locale.ROOT,
                "gave up after %d attempts; remove the cause, or raise %s. In the last attempt, ",
                number,
                ATTEMPTS));
      }
      LOG.warn("Attempt {} of {} failed, so all ranks start again: {}", number, limit, failure);
      slots.awaitReplacements();
    }
  }

  /** The identity function. The stage only marks the RDD as a barrier; each attempt supplies the task to run. */
  private static final class Same<A> extends AbstractFunction1<A, A> implements Serializable {
    @Override
    public A apply(A rows) {
      return rows;
    }
  }
}
