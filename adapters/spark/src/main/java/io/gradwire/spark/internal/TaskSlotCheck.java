package io.gradwire.spark.internal;

import static java.util.Objects.requireNonNullElseGet;

import java.util.Locale;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.resource.ResourceProfile;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Checks that Spark has enough task slots to run all ranks at once, and waits for them. Spark
 * checks that too, but only every 15 s, for ten minutes in which the job cannot be cancelled, and
 * never after it has accepted the job.
 */
final class TaskSlotCheck {
  /** The polling interval. Spark has no call that waits for executors. */
  static final long POLL_MS = 100;

  private static final Logger LOG = LoggerFactory.getLogger(TaskSlotCheck.class);
  private static final String STARTUP_WAIT_KEY =
      "spark.scheduler.maxRegisteredResourcesWaitingTime";
  private static final String BARRIER_CHECK_PREFIX =
      "spark.scheduler.barrier.maxConcurrentTasksCheck.";

  private final SparkContext spark;
  private final SparkConf conf;
  private final ResourceProfile profile;
  private final int needed;

  TaskSlotCheck(RDD<?> rows, int needed) {
    this.needed = needed;
    spark = rows.context();
    conf = spark.getConf();
    profile =
        requireNonNullElseGet(
            rows.getResourceProfile(),
            () -> spark.resourceProfileManager().defaultResourceProfile());
  }

  boolean hasEnoughSlots() {
    return countSlots() >= needed;
  }

  private int countSlots() {
    if (spark.isStopped()) {
      throw new IllegalStateException("the SparkContext has stopped; run on one that is active");
    }
    return spark.maxNumConcurrentTasks(profile);
  }

  /**
   * Waits for executors that are still starting, before the first attempt. A local master has none
   * to wait for.
   */
  void awaitStartup() throws InterruptedException {
    if (!spark.isLocal() && conf.getBoolean("spark.dynamicAllocation.enabled", false)) {
      throw new IllegalStateException(
          "Spark runs no barrier stage under dynamic allocation; set"
              + " spark.dynamicAllocation.enabled=false, and a fixed number of executors");
    }
    if (!awaitSlots(spark.isLocal() ? 0 : conf.getTimeAsMs(STARTUP_WAIT_KEY, "30s"))) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "the data has %d partitions, which must all run at once, but Spark has %d task slots;"
                  + " repartition it to fit, or %s",
              needed,
              countSlots(),
              spark.isLocal()
                  ? "give the local master more threads"
                  : "add executors or cores, or raise "
                      + STARTUP_WAIT_KEY
                      + " if they start slowly"));
    }
  }

  /**
   * Waits for lost executors to be replaced, for as long as Spark would let a new barrier stage
   * wait.
   */
  void awaitReplacements() throws InterruptedException {
    long limitMs =
        conf.getTimeAsSeconds(BARRIER_CHECK_PREFIX + "interval", "15s")
            * conf.getInt(BARRIER_CHECK_PREFIX + "maxFailures", 40)
            * 1000;
    if (!awaitSlots(limitMs)) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "lost executors were not replaced in %d s, so Spark has %d task slots for %d ranks;"
                  + " run again with fewer partitions, or raise %smaxFailures",
              limitMs / 1000,
              countSlots(),
              needed,
              BARRIER_CHECK_PREFIX));
    }
  }

  private boolean awaitSlots(long limitMs) throws InterruptedException {
    long startNs = System.nanoTime();
    if (limitMs > 0 && !hasEnoughSlots()) {
      LOG.warn(
          "Waiting up to {} s for executors: {} ranks must run at once, and Spark has {} task"
              + " slots",
          limitMs / 1000,
          needed,
          countSlots());
    }
    while (!hasEnoughSlots()) {
      if (TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - startNs) >= limitMs) {
        return false;
      }
      Thread.sleep(POLL_MS);
    }
    return true;
  }
}
