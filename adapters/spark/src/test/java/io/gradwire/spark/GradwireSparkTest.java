package io.gradwire.spark;

import static io.gradwire.spark.SparkTestActions.hang;
import static io.gradwire.spark.SparkTestActions.inBackground;
import static io.gradwire.spark.SparkTestActions.keyFingerprint;
import static io.gradwire.spark.SparkTestActions.sum;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.spark.Dl4jClassifierJob.Trained;
import io.gradwire.spark.internal.BarrierJob;
import io.gradwire.transport.internal.trust.KeyIdentity;
import io.netty.handler.ssl.OpenSsl;
import java.io.File;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.spark.SparkException;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.sql.SparkSession;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

/**
 * Executors take seconds to start, so the tests share them, and the tests that kill one run last.
 */
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
@Tag("slow")
class GradwireSparkTest extends SparkRetryCases {
  private static final int LAST = Integer.MAX_VALUE;

  /** This test runs first, so it also covers waiting for the executors. */
  @Test
  @Order(0)
  void ranksThatShareExecutorsGetTheirRowsOrNoneAndAnswerInOrder() {
    JavaRDD<Integer> uneven = cluster.numbers(12, 4).filter(n -> n < 3 || n == 7 || n > 9);
    List<List<Object>> results =
        GradwireSpark.run(
            uneven,
            (world, rows) -> {
              List<Integer> own = new ArrayList<>();
              rows.forEachRemaining(own::add);
              return List.of(own, sum(world, own.iterator()), ProcessHandle.current().pid());
            });
    assertThat(results)
        .extracting(result -> result.get(0))
        .containsExactly(List.of(0, 1, 2), List.of(), List.of(7), List.of(10, 11));
    assertThat(results).extracting(result -> result.get(1)).containsOnly(31f);
    assertThat(new HashSet<>(results.stream().map(result -> result.get(2)).toList()))
        .hasSize(2)
        .doesNotContain(ProcessHandle.current().pid());
  }

  @Test
  void aDatasetsPartitionsAreRanks() {
    SparkSession sql = SparkSession.builder().getOrCreate();
    assertThat(GradwireSpark.run(sql.range(100).repartition(3).javaRDD(), SparkTestActions::sum))
        .containsExactly(4950f, 4950f, 4950f);
  }

  /** Otherwise TLS would silently fall back to the JDK's implementation. */
  @Test
  @EnabledOnOs(OS.LINUX)
  void boringSslLoadsBesideSpark() {
    assertThat(GradwireSpark.run(cluster.numbers(1, 1), (world, rows) -> OpenSsl.versionString()))
        .containsExactly("BoringSSL");
  }

  @Test
  void onePartitionIsAWorldOfOne() {
    assertThat(GradwireSpark.run(cluster.numbers(4, 1), SparkTestActions::sum)).containsExactly(6f);
  }

  @Test
  void theOthersCanOpenASubGroupWhenRankZeroHasReturnedNull() {
    List<Float> results =
        GradwireSpark.run(
            cluster.numbers(3, 3),
            builder -> builder.joinTimeout(Duration.ofSeconds(20)),
            (world, rows) -> {
              if (world.rank() == 0) {
                return null;
              }
              try (Communicator pair = world.group("pair", List.of(1, 2))) {
                return sum(pair, rows);
              }
            });
    assertThat(results).containsExactly(null, 3f, 3f);
  }

  @Test
  void settingsReachEachRankButCannotOverrideItsPlacement() {
    List<String> results =
        GradwireSpark.run(
            cluster.numbers(2, 2),
            builder -> builder.site("rack7").rank(5).size(9).minMembers(1),
            (world, rows) ->
                String.format(
                    Locale.ROOT,
                    "%d/%d %s %b",
                    world.rank(),
                    world.size(),
                    GroupCommunicator.of(world).settings().site(),
                    GroupCommunicator.of(world).settings().isElastic()));
    assertThat(results).containsExactly("0/2 rack7 false", "1/2 rack7 false");
  }

  @Test
  void aBadSettingOnOneRankEndsTheWaitOfTheOthers() {
    assertThatThrownBy(
            () ->
                GradwireSpark.run(
                    cluster.numbers(2, 2),
                    builder -> {
                      if (TaskContext.getPartitionId() == 1) {
                        builder.link("fast");
                      }
                    },
                    SparkTestActions::sum))
        .isInstanceOf(IllegalStateException.class)
        .hasMessageContainingAll("rank 1 of 2", "fast")
        .hasCauseInstanceOf(IllegalArgumentException.class);
    assertThat(cluster.leakedThreads()).isEmpty();
  }

  @Test
  void tooManyPartitionsOrNoneAreRefusedWithTheRemedy() throws Exception {
    try (AutoCloseable brief = cluster.withSetting(SparkTestCluster.FIRST_WAIT, "0s")) {
      assertThatThrownBy(() -> GradwireSpark.run(cluster.numbers(5, 5), SparkTestActions::sum))
          .isInstanceOf(IllegalStateException.class)
          .hasMessageContainingAll("5 partitions", "4 task slots", "repartition");
    }
    assertThatThrownBy(
            () -> GradwireSpark.run(cluster.spark.<Integer>emptyRDD(), SparkTestActions::sum))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining("0 partitions");
    try (AutoCloseable dynamic = cluster.withSetting("spark.dynamicAllocation.enabled", "true")) {
      assertThatThrownBy(() -> GradwireSpark.run(cluster.numbers(2, 2), SparkTestActions::sum))
          .isInstanceOf(IllegalStateException.class)
          .hasMessageContaining("spark.dynamicAllocation.enabled=false");
    }
  }

  @Test
  void aPortThatIsAskedForButTakenIsNamed() throws Exception {
    try (TaskArrivalGate holder = new TaskArrivalGate();
        AutoCloseable fixed = cluster.withSetting("spark.gradwire.port", "" + holder.port())) {
      assertThatThrownBy(() -> GradwireSpark.run(cluster.numbers(2, 2), SparkTestActions::sum))
          .isInstanceOf(UncheckedIOException.class)
          .hasMessageContainingAll("127.0.0.1:" + holder.port(), "spark.gradwire.port");
    }
  }

  /**
   * Spark itself interrupts no task here. One task waits in a collective, one waits elsewhere, and
   * one swallows the interrupt.
   */
  @Test
  void cancellingTheJobGroupFreesEverySlotAndThread() throws Exception {
    try (TaskArrivalGate gate = new TaskArrivalGate()) {
      int port = gate.port();
      Future<List<Float>> run =
          inBackground(
              () -> {
                cluster.spark.setJobGroup("doomed", "is cancelled", false);
                return GradwireSpark.run(
                    cluster.numbers(3, 3),
                    (world, rows) -> {
                      TaskArrivalGate.arrive(port);
                      if (world.rank() == 1) {
                        hang();
                      } else if (world.rank() == 2) {
                        catchThrowable(SparkTestActions::hang);
                        world.receive(Tensor.wrap(new float[1]), 1);
                      }
                      return sum(world, rows);
                    });
              });
      for (int rank = 0; rank < 3; rank++) {
        gate.await();
      }
      cluster.spark.cancelJobGroup("doomed");
      assertThatThrownBy(run::get)
          .cause()
          .isInstanceOf(SparkException.class)
          .hasMessageContaining("cancelled");
    }
    assertThat(cluster.leakedThreads()).isEmpty();
  }

  @Test
  void interruptingTheDriverCancelsTheTasks() throws Exception {
    try (TaskArrivalGate gate = new TaskArrivalGate()) {
      int port = gate.port();
      CompletableFuture<Throwable> thrown = new CompletableFuture<>();
      Thread driver =
          new Thread(
              () ->
                  thrown.complete(
                      catchThrowable(
                          () ->
                              GradwireSpark.run(
                                  cluster.numbers(1, 1),
                                  (world, rows) -> {
                                    TaskArrivalGate.arrive(port);
                                    hang();
                                    return 0;
                                  }))));
      driver.start();
      gate.await();
      driver.interrupt();
      assertThat(thrown.get())
          .isInstanceOf(GroupLostException.class)
          .hasMessageContaining("interrupted");
    }
    assertThat(cluster.leakedThreads()).isEmpty();
  }

  @Test
  void theSecretIsUsedButIsInNoLogSettingCommandLineOrError() throws Exception {
    String secret = KeyIdentity.newSecret();
    List<String> keys =
        new BarrierJob<Integer, String>(
                cluster.numbers(2, 2),
                builder -> {},
                (world, rows) -> keyFingerprint(world),
                () -> secret)
            .run();
    assertThat(keys).hasSize(2).containsOnly(KeyIdentity.ofSecret(secret).fingerprint());

    Object captured = new Object();
    BarrierJob<Integer, String> unserializable =
        new BarrierJob<>(
            cluster.numbers(2, 2), builder -> {}, (world, rows) -> "" + captured, () -> secret);
    assertThatThrownBy(unserializable::run)
        .isInstanceOf(SparkException.class)
        .hasStackTraceContaining("Serialization stack")
        .hasMessageNotContaining(secret);

    String all = cluster.allVisibleText();
    for (String sign : List.of("SparkListenerJobStart", "Running task", "Submitting ResultStage")) {
      assertThat(all.contains(sign)).as("the logs hold %s", sign).isTrue();
    }
    assertThat(all.contains(secret)).as("the secret is visible").isFalse();
  }

  /**
   * The killed executor holds rank 0 and some shuffle output. Three ranks do not fit on the other
   * executor, so the run must also wait for a new one. The shards hold 5, 3 and 0 batches.
   */
  @Test
  @Order(LAST - 1)
  void aKilledExecutorChangesNoBitOfTheWeights(@TempDir File undisturbed, @TempDir File disturbed)
      throws Exception {
    JavaRDD<Integer> seeds = cluster.numbers(14, 4).sortBy(n -> n, true, 3).filter(n -> n < 8);
    List<Trained> expected =
        GradwireSpark.run(
            seeds,
            (world, rows) ->
                Dl4jClassifierJob.train(world, rows, undisturbed.toPath(), step -> {}));
    long stepsAnEpoch = expected.get(0).steps() / Dl4jClassifierJob.EPOCHS;

    List<Trained> results;
    try (TaskArrivalGate gate = new TaskArrivalGate()) {
      int port = gate.port();
      File once = new File(disturbed, "once");
      Future<List<Trained>> run =
          inBackground(
              () ->
                  GradwireSpark.run(
                      seeds,
                      (world, rows) ->
                          Dl4jClassifierJob.train(
                              world,
                              rows,
                              disturbed.toPath(),
                              step -> {
                                if (world.rank() == 0
                                    && step == 2 * stepsAnEpoch + 1
                                    && once.createNewFile()) {
                                  TaskArrivalGate.arrive(port);
                                  hang();
                                }
                              })));
      assertThat(gate.await().destroyForcibly()).isTrue();
      results = run.get();
    }
    assertThat(results)
        .hasSize(3)
        .allSatisfy(
            trained -> {
              assertThat(trained.resumedAtStep()).isEqualTo(2 * stepsAnEpoch);
              assertThat(trained.weights()).isEqualTo(expected.get(0).weights());
            });
  }

  @Test
  @Order(LAST)
  void anExecutorThatIsNotReplacedEndsTheRun() throws Exception {
    String check = "spark.scheduler.barrier.maxConcurrentTasksCheck.";
    cluster.stopReplacingExecutors();
    try (TaskArrivalGate gate = new TaskArrivalGate();
        AutoCloseable brief = cluster.withSetting(check + "interval", "1s");
        AutoCloseable once = cluster.withSetting(check + "maxFailures", "1")) {
      int port = gate.port();
      Future<List<Float>> run =
          inBackground(
              () ->
                  GradwireSpark.run(
                      cluster.numbers(3, 3),
                      (world, rows) -> {
                        if (world.rank() == 2) {
                          TaskArrivalGate.arrive(port);
                          hang();
                        }
                        return sum(world, rows);
                      }));
      assertThat(gate.await().destroyForcibly()).isTrue();
      assertThatThrownBy(run::get)
          .cause()
          .isInstanceOf(IllegalStateException.class)
          .hasMessageContainingAll("not replaced in 1 s", "2 task slots for 3 ranks");
    }
  }
}
