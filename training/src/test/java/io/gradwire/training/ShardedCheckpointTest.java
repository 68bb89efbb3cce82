package io.gradwire.training;

import static io.gradwire.training.ShardedParametersTest.EXACT;
import static io.gradwire.training.ShardedParametersTest.LENGTH;
import static io.gradwire.training.ShardedParametersTest.W;
import static io.gradwire.training.ShardedParametersTest.exact;
import static io.gradwire.training.ShardedParametersTest.open;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.LocalGroup;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.List;
import java.util.Locale;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ShardedCheckpointTest {
  private static final ShardingOptions MOMENTA = EXACT.stateTensors(2);
  private static final ShardingOptions FEEDBACK =
      ShardingOptions.defaults().gradients(Compression.parse("int4")).stateTensors(1);

  @TempDir Path folder;

  /** Resumes, trains up to a step on gradients that all ranks share, and saves. */
  private static float[] train(
      int workers, ShardingOptions options, IntFunction<Path> folders, int last) {
    return LocalGroup.run(
            workers,
            world -> {
              try (ShardedParameters model = open(world, options)) {
                model.resume(folders.apply(world.rank()));
                while (model.step() < last) {
                  model.reduce("W", Tensor.wrap(LocalGroup.gaussian(model.step(), W)), 1);
                  model.reduce("b", Tensor.wrap(LocalGroup.gaussian(model.step(), 2)), 1);
                  model.update(ShardedParametersTest::descend);
                }
                model.save(folders.apply(world.rank()));
                return exact(model);
              }
            })
        .get(workers - 1);
  }

  private float[] train(int workers, ShardingOptions options, String name, int last) {
    return train(workers, options, rank -> folder.resolve(name), last);
  }

  private Path file(String name, int step, int rank) {
    return SavedCheckpointFiles.ofRank(folder.resolve(name), step, rank);
  }

  @Test
  void theSameWorkersResumeWithTheirResidualsBitForBit() {
    train(3, FEEDBACK, "stopped", 3);
    assertThat(train(3, FEEDBACK, "stopped", 6)).isEqualTo(train(3, FEEDBACK, "straight", 6));
  }

  @Test
  void anyNumberOfWorkersResumesAndOnlyTwoCheckpointsStay() {
    int last = 0;
    float[] weights = {};
    for (int workers : new int[] {3, 2, 5, 1, 2}) {
      weights = train(workers, MOMENTA, "changing", last += 2);
    }
    assertThat(weights).containsExactly(train(1, MOMENTA, "straight", last), within(1e-4f));
    assertThat(SavedCheckpointFiles.steps(folder.resolve("changing"))).containsExactly(8, 10);
  }

  @Test
  void eachMachineMayHaveItsOwnFolder() {
    train(2, MOMENTA, rank -> folder.resolve("host" + rank), 2);
    assertThat(train(3, MOMENTA, rank -> folder.resolve("host" + (2 - rank)), 4))
        .containsExactly(train(1, MOMENTA, "straight", 4), within(1e-4f));
  }

  @Test
  void aFileOfVersionOneStillResumes() throws Exception {
    for (int rank = 0; rank < 2; rank++) {
      Path file = folder.resolve("kept/step-000000003.rank-" + rank + ".of-2.checkpoint");
      Files.createDirectories(file.getParent());
      Files.copy(
          Path.of(getClass().getResource("/sharded-v1/" + file.getFileName()).toURI()), file);
    }
    LocalGroup.run(
        3,
        world -> {
          try (ShardedParameters model = open(world, FEEDBACK)) {
            assertThat(model.resume(folder.resolve("kept"))).isTrue();
            return assertThat(model.step()).isEqualTo(3);
          }
        });
    assertThat(train(2, FEEDBACK, "kept", 6)).isEqualTo(train(2, FEEDBACK, "straight", 6));
  }

  private void assertRefused(ShardingOptions options, String words) {
    LocalGroup.run(
        2,
        world -> {
          try (ShardedParameters model = open(world, options)) {
            assertThatThrownBy(() -> model.resume(folder.resolve("run")))
                .isInstanceOf(CheckpointException.class)
                .hasMessageContaining(words);
            return assertThat(exact(model)).isEqualTo(LocalGroup.gaussian(0, LENGTH));
          }
        });
  }

  @Test
  void filesThatDoNotMakeThisModelAreRefusedAndChangeNothing() throws Exception {
    train(2, MOMENTA, "run", 2);
    train(2, MOMENTA, "other", 2);
    assertRefused(EXACT, "with 2 state tensors");
    Path second = file("run", 2, 1);
    Files.delete(second);
    assertRefused(MOMENTA, "has only the files of ranks [0], of 2");
    for (Path other : List.of(file("run", 2, 0), file("other", 2, 1))) {
      Files.copy(other, second, StandardCopyOption.REPLACE_EXISTING);
      assertRefused(MOMENTA, "not the file that its name says");
    }
    new CheckpointWriter("sharded model").put("shards/version", 2).save(second);
    assertRefused(MOMENTA, "too new");
  }

  @Test
  void aSaveThatFailsOnOneRankFailsOnAllAndRemovesNothing() {
    Path run = folder.resolve("run");
    LocalGroup.run(
        2,
        world -> {
          try (ShardedParameters model = open(world, MOMENTA)) {
            for (int step = 1; step <= 2; step++) {
              model.update(shard -> {});
              model.save(run);
            }
            if (world.rank() == 1) {
              String next = file("run", 2, 1).toString().replace("000000002", "000000003");
              Files.createDirectories(Path.of(next, "in the way"));
            }
            model.update(shard -> {});
            return assertThatThrownBy(() -> model.save(run)).hasMessageContaining("rank-1");
          }
        });
    assertThat(file("run", 1, 0)).exists();
    assertThat(SavedCheckpointFiles.all(run, 3, "rank-0.*")).isEmpty();
  }

  /** Leaves the folder as if the job had died after only one rank wrote its file. */
  private void crashWhileSaving(int step, int writer) throws Exception {
    Path run = Files.createDirectories(folder.resolve("run"));
    Path copy = Files.createTempDirectory(folder, "copy");
    for (String name : run.toFile().list()) {
      Files.copy(run.resolve(name), copy.resolve(name));
    }
    train(2, MOMENTA, rank -> copy, step);
    List<Path> written = SavedCheckpointFiles.all(copy, step, "rank-" + writer + ".*");
    Path newest = written.get(written.size() - 1);
    Files.copy(newest, run.resolve(newest.getFileName()));
  }

  @Test
  void crashesDuringSavesLeaveTheLastCompleteCheckpoint() throws Exception {
    crashWhileSaving(1, 0);
    train(2, MOMENTA, "run", 2);
    crashWhileSaving(2, 1);
    crashWhileSaving(3, 0);
    crashWhileSaving(3, 1);

    LocalGroup.run(
        2,
        world -> {
          try (ShardedParameters model = open(world, MOMENTA)) {
            model.resume(folder.resolve("run"));
            return assertThat(model.step()).isEqualTo(2);
          }
        });
    assertThat(train(2, MOMENTA, "run", 4)).isEqualTo(train(2, MOMENTA, "straight", 4));
    assertThat(SavedCheckpointFiles.steps(folder.resolve("run"))).contains(2, 4).doesNotContain(3);
  }

  @Test
  void aFinishedCheckpointThatLacksAFileIsNotSkippedForAnOlderOne() throws Exception {
    train(2, MOMENTA, "run", 1);
    train(2, MOMENTA, "run", 2);
    Files.delete(file("run", 2, 1));
    assertRefused(MOMENTA, "step 2");
  }

  @Test
  void aSaveOnOneRankFailsAtOnceAndIsNamed() {
    LocalGroup.run(
        2,
        world -> {
          try (ShardedParameters model = open(world, MOMENTA)) {
            return assertThatThrownBy(
                    () -> {
                      if (world.view().isLeader()) {
                        model.save(folder);
                      }
                      model.reduce("W", Tensor.wrap(new float[W]), 1);
                    })
                .hasMessageContaining("has the call save");
          }
        });
  }

  @Test
  void aFolderThatOneRankCannotListFailsTheSaveOnAllAndTheGroupGoesOn() throws Exception {
    Path notAFolder = Files.createFile(folder.resolve("file"));
    LocalGroup.run(
        2,
        world -> {
          try (ShardedParameters model = open(world, MOMENTA)) {
            assertThatThrownBy(
                    () -> model.save(world.rank() == 1 ? notAFolder : folder.resolve("run")))
                .isInstanceOf(CheckpointException.class)
                .hasMessageContaining("is a file");
            model.save(folder.resolve("run"));
            return assertThat(model.resume(folder.resolve("run"))).isTrue();
          }
        });
  }

  /**
   * The norm of one gradient's rounding error, as error feedback delivers it in a step of zero
   * gradients.
   */
  private double deliveredResidualNorm(double weight, double next, int saving, int resuming) {
    Path saved =
        folder.resolve(
            String.format(Locale.ROOT, "echo-%s-%s-%d-%d", weight, next, saving, resuming));
    List<Double> squares =
        LocalGroup.run(
            saving,
            world -> {
              try (ShardedParameters model = open(world, FEEDBACK)) {
                model.reduce("W", Tensor.wrap(LocalGroup.gaussian(1, W)), weight);
                model.update(shard -> {});
                model.save(saved);
                return squaresAfterZeros(model, next);
              }
            });
    if (resuming > 0) {
      squares =
          LocalGroup.run(
              resuming,
              world -> {
                try (ShardedParameters model = open(world, FEEDBACK)) {
                  model.resume(saved);
                  return squaresAfterZeros(model, next);
                }
              });
    }
    return Math.sqrt(squares.stream().mapToDouble(Double::doubleValue).sum());
  }

  private static double squaresAfterZeros(ShardedParameters model, double weight) {
    model.reduce("W", Tensor.wrap(new float[W]), 0);
    model.reduce("W", Tensor.wrap(new float[W]), weight);
    float[] mean = ShardedParametersTest.values(model.gradient("W"));
    return IntStream.range(0, mean.length).mapToDouble(i -> mean[i] * mean[i]).sum();
  }

  @Test
  void aResidualCountsNoMoreThanUnderItsOwnWeightAlsoAfterAResume() {
    double steady = deliveredResidualNorm(64, 64, 2, 0);
    assertThat(steady).isGreaterThan(1);
    for (int resuming : new int[] {0, 2}) {
      assertThat(deliveredResidualNorm(1, 64, 2, resuming))
          .isCloseTo(steady / 64, within(steady / 6400));
      assertThat(deliveredResidualNorm(64, 1, 2, resuming)).isCloseTo(steady, within(steady / 100));
    }
    assertThat(deliveredResidualNorm(64, 128, 2, 1)).isCloseTo(steady, within(steady / 20));
  }
}
