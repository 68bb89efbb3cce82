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
 * Submits a barrier stage until it succeeds.
 *
 * <p>Spark retries a barrier stage only if a shuffle follows it. It then also retries a program's
 * own errors, and waits for ever if a lost executor is not replaced. So the retries are made here.
 */
public final class Run<T, R extends @Nullable Object> {
  private static final Logger LOG = LoggerFactory.getLogger(Run.class);
  private static final String ATTEMPTS = "spark.stage.maxConsecutiveAttempts";

  private final JavaRDD<T> rows;
  private final VoidFunction<Communicator.Builder> settings;
  private final Function2<Communicator, Iterator<T>, R> training;
  private final Supplier<String> secrets;

  /** Each attempt takes a new secret, which shuts out the workers of those before it. */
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

  /** Blocks until an attempt has given every rank's result. */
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
                "gave up after %d attempts; remove the cause, or raise %s. In the last, ",
                number,
                ATTEMPTS));
      }
      LOG.warn("Attempt {} of {} was lost, so all ranks start again: {}", number, limit, failure);
      slots.awaitReplacements();
    }
  }

  /** The stage only marks the rows as a barrier. Its work comes with each attempt. */
  private static final class Same<A> extends AbstractFunction1<A, A> implements Serializable {
    @Override
    public A apply(A rows) {
      return rows;
    }
  }
}
