package io.gradwire.spark;

import static io.gradwire.spark.SparkTestActions.countVisit;
import static io.gradwire.spark.SparkTestActions.sum;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.ReduceOp;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.LocalUpdates;
import java.io.File;
import java.util.List;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.DisabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

/** Two tasks in this JVM. These tests start quickly, so every build also runs them on Spark 3.5. */
@Tag("slow")
class LocalMasterTest {
  private static JavaSparkContext spark;
  private static JavaRDD<Integer> oneAndTwo;

  @BeforeAll
  static void start() {
    spark =
        new JavaSparkContext(
            "local[2]", "gradwire-test", new SparkConf().set("spark.ui.enabled", "false"));
    oneAndTwo = spark.parallelize(List.of(1, 2), 2);
  }

  @AfterAll
  static void stop() {
    spark.close();
  }

  @Test
  @DisabledOnOs(value = OS.MAC, architectures = "x86_64", disabledReason = "PyTorch has no build")
  void djlTrainsInTwoTasksOfOneExecutor() {
    assertThat(GradwireSpark.run(oneAndTwo, DjlRegressionJob::train))
        .hasSize(2)
        .allSatisfy(constant -> assertThat(constant).isCloseTo(1.5f, within(1e-3f)));
  }

  private static LocalUpdates open(Communicator world, float[] weights) {
    return LocalUpdates.open(
        world, "m", Layout.flat(weights.length), Tensor.wrap(weights), Compression.parse("local"));
  }

  private static float resume(Communicator world, File folder) {
    float[] weights = new float[1];
    try (LocalUpdates updates = open(world, weights)) {
      updates.resume(folder.toPath());
    }
    return weights[0];
  }

  private static void saveWithoutSpark(Communicator.Builder builder, File folder) {
    try (Communicator world = builder.size(1).build();
        LocalUpdates updates = open(world, new float[] {7})) {
      updates.save(folder.toPath());
    }
  }

  @Test
  void aCheckpointOfAnotherLauncherResumes(@TempDir File folder) {
    saveWithoutSpark(Communicator.builder(), folder);
    List<Float> weights = GradwireSpark.run(oneAndTwo, (world, rows) -> resume(world, folder));
    assertThat(weights).containsExactly(7f, 7f);
  }

  @Test
  void aNamedJobsCheckpointResumesUnderThatNameOnly(@TempDir File folder) {
    saveWithoutSpark(Communicator.builder().job("cats"), folder);
    assertThatThrownBy(() -> GradwireSpark.run(oneAndTwo, (world, rows) -> resume(world, folder)))
        .hasMessageContaining("set GRADWIRE_JOB to \"cats\"");
    List<Float> weights =
        GradwireSpark.run(
            oneAndTwo, builder -> builder.job("cats"), (world, rows) -> resume(world, folder));
    assertThat(weights).containsExactly(7f, 7f);
  }

  @Test
  void aRetryResumesAlthoughAFrozenWorkerStillHoldsTheFolder(
      @TempDir File folder, @TempDir File visits) {
    try (Communicator frozen = Communicator.builder().size(1).build();
        LocalUpdates holder = open(frozen, new float[] {7})) {
      holder.save(folder.toPath());
      List<Float> weights =
          GradwireSpark.run(
              oneAndTwo,
              (world, rows) -> {
                if (world.rank() == 1 && countVisit(visits) == 1) {
                  throw new GroupLostException("a worker has frozen");
                }
                return resume(world, folder);
              });
      assertThat(weights).containsExactly(7f, 7f);
    }
  }

  @Test
  void aLossThatTheFunctionSwallowsIsTriedAgain(@TempDir File visits) {
    List<Boolean> summed =
        GradwireSpark.run(
            oneAndTwo,
            (world, rows) -> {
              if (world.rank() == 1 && countVisit(visits) == 1) {
                return false;
              }
              boolean succeeded = catchThrowable(() -> sum(world, rows)) == null;
              world.close();
              return succeeded;
            });
    assertThat(summed).containsExactly(true, true);
  }

  @Test
  void aMismatchThatTheFunctionSwallowsIsStillThrown() {
    assertThatThrownBy(
            () ->
                GradwireSpark.run(
                    oneAndTwo,
                    (world, rows) -> {
                      Tensor uneven = Tensor.wrap(new float[rows.next()]);
                      return catchThrowable(() -> world.allReduce(uneven, ReduceOp.SUM)) == null;
                    }))
        .isInstanceOf(MismatchException.class);
  }
}
