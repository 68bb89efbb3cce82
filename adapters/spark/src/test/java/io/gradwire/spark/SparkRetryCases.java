package io.gradwire.spark;

import static io.gradwire.spark.SparkTestActions.countVisit;
import static io.gradwire.spark.SparkTestActions.keyFingerprint;
import static io.gradwire.spark.SparkTestActions.sum;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.util.List;
import java.util.concurrent.CompletionException;
import org.apache.spark.api.java.JavaRDD;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Which failures of a Spark job are tried again, and which error is reported. {@link
 * GradwireSparkTest} inherits these tests, so that only one cluster has to start.
 */
abstract class SparkRetryCases {
  static SparkTestCluster cluster;

  @BeforeAll
  static void start() throws IOException {
    cluster = new SparkTestCluster();
  }

  @AfterAll
  static void stop() throws Exception {
    cluster.close();
  }

  @Test
  void aProgramsOwnErrorIsTheOneReportedAndIsNotTriedAgain(@TempDir File visits) {
    assertThatThrownBy(
            () ->
                GradwireSpark.run(
                    cluster.numbers(4, 4),
                    (world, rows) -> {
                      if (world.rank() != 2) {
                        return sum(world, rows);
                      }
                      countVisit(visits);
                      // Like closing a replica, this makes the other ranks fail before the real
                      // error is thrown.
                      catchThrowable(world::barrier);
                      throw new ArithmeticException("bad label");
                    }))
        .isInstanceOf(IllegalStateException.class)
        .hasMessageContainingAll("rank 2 of 4, on executor", "ArithmeticException: bad label")
        .hasCauseInstanceOf(ArithmeticException.class);
    assertThat(visits.list()).hasSize(1);
  }

  @Test
  void anErrorThatCannotBeSerializedStillArrives() {
    assertThatThrownBy(
            () ->
                GradwireSpark.run(
                    cluster.numbers(1, 1),
                    (world, rows) -> {
                      throw new UnserializableException(world);
                    }))
        .isInstanceOf(IllegalStateException.class)
        .hasMessageContaining("UnserializableException: holds a communicator");
  }

  @Test
  void ranksThatDisagreeAreNotTriedAgain(@TempDir File visits) {
    assertThatThrownBy(
            () ->
                GradwireSpark.run(
                    cluster.numbers(2, 2),
                    (world, rows) -> {
                      countVisit(visits);
                      world.allReduce(Tensor.wrap(new float[1 + world.rank()]), ReduceOp.SUM);
                      return 0;
                    }))
        .isInstanceOf(MismatchException.class);
    assertThat(visits.list()).hasSize(2);
  }

  @Test
  void aLostGroupIsTriedAgainUnderANewSecretEvenIfTheLossIsWrapped(@TempDir File folder) {
    File firstKey = new File(folder, "key");
    List<Boolean> sameKey =
        GradwireSpark.run(
            cluster.numbers(2, 2),
            (world, rows) -> {
              if (world.rank() == 1 && firstKey.createNewFile()) {
                Files.writeString(firstKey.toPath(), keyFingerprint(world));
                return true;
              }
              try {
                world.barrier();
              } catch (GroupLostException e) {
                throw new CompletionException(e);
              }
              return keyFingerprint(world).equals(Files.readString(firstKey.toPath()));
            });
    assertThat(sameKey).containsExactly(false, false);
  }

  @Test
  void aRankThatAlwaysReturnsEarlyIsNamedWhenTheAttemptsAreUsedUp(@TempDir File visits) {
    assertThatThrownBy(
            () ->
                GradwireSpark.run(
                    cluster.numbers(1, 2),
                    (world, rows) -> rows.hasNext() ? sum(world, rows) : countVisit(visits)))
        .isInstanceOf(GroupLostException.class)
        .hasMessageContainingAll("gave up after 3 attempts", "ranks [0] had returned");
    assertThat(visits.list()).hasSize(3);
  }

  @Test
  void rowsThatCannotBeReadAreTriedAgainAsSparkWould(@TempDir File visits) {
    JavaRDD<Integer> flaky =
        cluster
            .numbers(4, 2)
            .map(
                n -> {
                  if (n == 3 && countVisit(visits) == 1) {
                    throw new IOException("the store is busy");
                  }
                  return n;
                });
    assertThat(GradwireSpark.run(flaky, SparkTestActions::sum)).containsExactly(6f, 6f);
    assertThat(visits.list()).hasSize(2);
  }

  @Test
  void aResultThatCannotBeSerializedIsNotTriedAgain(@TempDir File visits) {
    assertThatThrownBy(
            () ->
                GradwireSpark.run(
                    cluster.numbers(1, 1),
                    (world, rows) -> List.of(countVisit(visits), new Object())))
        .isInstanceOf(IllegalStateException.class)
        .hasMessageContainingAll("result cannot be serialized", "java.lang.Object");
    assertThat(visits.list()).hasSize(1);
  }

  private static final class UnserializableException extends RuntimeException {
    final Object held;

    UnserializableException(Object held) {
      super("holds a communicator");
      this.held = held;
    }
  }
}
