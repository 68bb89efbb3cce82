package io.gradwire.spark;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.catchThrowable;

import java.io.IOException;
import java.io.Serializable;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import scala.collection.JavaConverters;
import scala.collection.immutable.Map$;
import scala.reflect.ClassTag;
import scala.runtime.AbstractFunction1;

/** A master in this JVM, and two executor processes of two slots each, on loopback. */
final class SparkTestCluster implements AutoCloseable {
  static final String FIRST_WAIT = "spark.scheduler.maxRegisteredResourcesWaitingTime";

  private static final int SLOTS = 4;

  /** Holds the executors' logs and the event log. */
  private final Path home = Path.of(System.getenv("SPARK_HOME"));

  final JavaSparkContext spark;

  SparkTestCluster() throws IOException {
    if (Files.exists(home)) {
      try (Stream<Path> old = Files.walk(home)) {
        old.sorted(Comparator.reverseOrder()).forEach(path -> path.toFile().delete());
      }
    }
    Files.createDirectories(home.resolve("jars"));
    spark =
        new JavaSparkContext(
            new SparkConf()
                .setMaster("local-cluster[2,2,512]")
                .setAppName("gradwire-test")
                .set("spark.ui.enabled", "false")
                .set("spark.master.rest.enabled", "false")
                .set("spark.executor.memory", "512m")
                .set("spark.executor.extraClassPath", System.getProperty("java.class.path"))
                .set(
                    "spark.executor.extraJavaOptions",
                    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms256m")
                .set("spark.executorEnv.OMP_NUM_THREADS", "1")
                .set("spark.eventLog.enabled", "true")
                .set("spark.eventLog.compress", "false")
                .set("spark.eventLog.dir", Files.createDirectory(home.resolve("events")).toString())
                .set("spark.stage.maxConsecutiveAttempts", "3")
                .set(FIRST_WAIT, "2m"));
  }

  /** An RDD of the numbers from 0, spread over the partitions in order. */
  JavaRDD<Integer> numbers(int count, int partitions) {
    return spark.parallelize(IntStream.range(0, count).boxed().toList(), partitions);
  }

  /**
   * Lowers the executor target to one. The master kills no executor for that, and starts none while
   * one is left.
   */
  void stopReplacingExecutors() {
    spark.sc().requestTotalExecutors(1, 0, Map$.MODULE$.empty());
  }

  /** Changes a setting of the running context, until the result is closed. */
  AutoCloseable withSetting(String key, String value) {
    SparkConf conf = spark.sc().conf();
    String before = conf.get(key, null);
    conf.set(key, value);
    return before == null ? () -> conf.remove(key) : () -> conf.set(key, before);
  }

  /**
   * Lists gradwire's threads in the executors. The stage needs every slot, so it starts only when
   * no other task is left.
   */
  List<String> leakedThreads() {
    return numbers(SLOTS, SLOTS)
        .rdd()
        .barrier()
        .mapPartitions(new LeakedThreadFinder(), false, ClassTag.apply(String.class))
        .toJavaRDD()
        .collect();
  }

  /** Lists gradwire's threads that do not end. */
  private static final class LeakedThreadFinder
      extends AbstractFunction1<
          scala.collection.Iterator<Integer>, scala.collection.Iterator<String>>
      implements Serializable {
    @Override
    @SuppressWarnings("deprecation") // Its replacement does not exist in Scala 2.12.
    public scala.collection.Iterator<String> apply(scala.collection.Iterator<Integer> rows) {
      List<String> left = new ArrayList<>();
      for (Thread thread : Thread.getAllStackTraces().keySet()) {
        if (thread.getName().startsWith("gradwire")) {
          catchThrowable(() -> thread.join(10_000));
          if (thread.isAlive()) {
            left.add(thread.getName());
          }
        }
      }
      return JavaConverters.asScalaIterator(left.iterator());
    }
  }

  /** The text of the settings, command lines, logs and event log. */
  String allVisibleText() throws Exception {
    spark.sc().listenerBus().waitUntilEmpty();
    StringBuilder seen = new StringBuilder(spark.getConf().toDebugString());
    ProcessHandle.current().descendants().forEach(process -> seen.append(process.info()));
    seen.append(
        Files.readString(
            Path.of(System.getProperty("org.slf4j.simpleLogger.logFile")), ISO_8859_1));
    try (Stream<Path> files = Files.walk(home)) {
      for (Path file : files.filter(Files::isRegularFile).toList()) {
        seen.append(Files.readString(file, ISO_8859_1));
      }
    }
    return seen.toString();
  }

  @Override
  public void close() throws Exception {
    List<ProcessHandle> executors = ProcessHandle.current().descendants().toList();
    spark.close();
    for (ProcessHandle executor : executors) {
      executor.destroyForcibly();
      executor.onExit().get(1, TimeUnit.MINUTES);
    }
  }
}
