package io.gradwire.spark.internal;

import java.io.NotSerializableException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.NavigableMap;
import java.util.Queue;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.spark.FutureAction;
import org.apache.spark.rdd.RDD;
import org.jspecify.annotations.Nullable;
import scala.Tuple2;
import scala.concurrent.ExecutionContext;
import scala.runtime.BoxedUnit;
import scala.util.Try;

/**
 * One attempt of a {@link BarrierJob}, on the driver: submits the barrier stage as a Spark job, and
 * collects each rank's result or failure.
 */
final class BarrierAttempt<R extends @Nullable Object> {
  /**
   * How long to wait for the root cause after the first failure. One rank's failure makes the
   * others fail too, and their reports may arrive first.
   */
  private static final Duration ROOT_CAUSE_WAIT = Duration.ofSeconds(10);

  /**
   * Only this text in Spark's message distinguishes a failed task or executor from a refused or
   * cancelled job.
   */
  private static final String TASK_FAILED = "Could not recover from a failed barrier ResultStage";

  private static final String REASON_PREFIX = "Most recent failure reason: ";

  private record TaskReport<R extends @Nullable Object>(int rank, Tuple2<R, byte[]> outcome) {}

  private final TaskSlotCheck capacity;
  private final Queue<TaskReport<R>> reports = new ConcurrentLinkedQueue<>();
  private final Semaphore wakeups = new Semaphore(0);
  private final NavigableMap<Integer, R> results = new TreeMap<>();
  private @Nullable SparkAttemptFailure failure;
  private long failedAtNs;

  BarrierAttempt(TaskSlotCheck capacity) {
    this.capacity = capacity;
  }

  /**
   * Runs the attempt. Returns its failure, or null if every rank has a result. Tasks that are still
   * running on return are killed.
   */
  <T> @Nullable SparkAttemptFailure run(RDD<T> stage, SparkTrainingTask<T, R> task)
      throws InterruptedException {
    FutureAction<BoxedUnit> job = SparkJobSubmitter.submit(stage, task, this::onTaskResult);
    try {
      job.onComplete(ended -> wake(), ExecutionContext.fromExecutor(Runnable::run));
      return awaitOutcome(job);
    } finally {
      if (!job.isCompleted()) {
        job.cancel();
      }
    }
  }

  List<R> results() {
    return Collections.unmodifiableList(new ArrayList<>(results.values()));
  }

  /** Called on the thread of Spark's scheduler. */
  private BoxedUnit onTaskResult(Object rank, Tuple2<R, byte[]> report) {
    reports.add(new TaskReport<>((Integer) rank, report));
    return wake();
  }

  private BoxedUnit wake() {
    wakeups.release();
    return BoxedUnit.UNIT;
  }

  private @Nullable SparkAttemptFailure awaitOutcome(FutureAction<BoxedUnit> job)
      throws InterruptedException {
    while (true) {
      boolean ended = job.isCompleted();
      for (TaskReport<R> report = reports.poll(); report != null; report = reports.poll()) {
        recordReport(report);
      }
      if (failure != null && failure.kind() == SparkAttemptFailure.Kind.USER_ERROR) {
        return failure;
      }
      if (ended) {
        return finalFailure(job.value().get());
      }
      if (failure != null && System.nanoTime() - failedAtNs > ROOT_CAUSE_WAIT.toNanos()) {
        return failure;
      }
      // Spark fails a running stage that loses an executor, but not one that has yet to start.
      if (!wakeups.tryAcquire(TaskSlotCheck.POLL_MS, TimeUnit.MILLISECONDS)
          && results.isEmpty()
          && failure == null
          && !capacity.hasEnoughSlots()) {
        return SparkAttemptFailure.loss("an executor was lost", null);
      }
    }
  }

  private void recordReport(TaskReport<R> report) {
    if (report.outcome()._2().length == 0) {
      results.put(report.rank(), report.outcome()._1());
      return;
    }
    SparkAttemptFailure next = SparkAttemptFailure.decode(report.outcome()._2());
    if (failure == null) {
      failedAtNs = System.nanoTime();
    }
    if (failure == null || next.kind().compareTo(failure.kind()) > 0) {
      failure = next;
    }
  }

  private @Nullable SparkAttemptFailure finalFailure(Try<BoxedUnit> end) {
    if (end.isFailure()) {
      Throwable thrown = end.failed().get();
      String message = String.valueOf(thrown.getMessage());
      if (message.contains(TASK_FAILED)) {
        String reason = message.substring(message.indexOf(REASON_PREFIX) + REASON_PREFIX.length());
        return classifyTaskFailure(reason, thrown);
      }
      // Rethrows Spark's exception, as an RDD action would.
      end.get();
    }
    if (failure != null && !results.isEmpty()) {
      return failure.withSuffix(
          String.format(
              Locale.ROOT,
              "; ranks %s had returned, but every rank must make the same calls, even with no rows",
              results.keySet()));
    }
    return failure;
  }

  /**
   * Classifies a task failure. The first line of Spark's reason names the task, and the rest says
   * how it ended, with any stack trace.
   */
  private static SparkAttemptFailure classifyTaskFailure(String reason, Throwable thrown) {
    String cause = reason.lines().skip(1).findFirst().orElse(reason);
    if (cause.startsWith(NotSerializableException.class.getName())) {
      return new SparkAttemptFailure(
          SparkAttemptFailure.Kind.USER_ERROR,
          String.format(
              Locale.ROOT,
              "a rank's result cannot be serialized (%s); return something that can, such as an"
                  + " array",
              cause),
          thrown);
    }
    return SparkAttemptFailure.loss("a task failed: " + cause, thrown);
  }
}
