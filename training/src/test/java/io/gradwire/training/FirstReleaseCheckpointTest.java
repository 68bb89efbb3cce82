package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.LocalGroup;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Resumes from folders that two workers of the first release wrote, and checks the weights' hashes.
 */
class FirstReleaseCheckpointTest {
  private static final PipelineOptions STAGES =
      PipelineOptions.ofStages(2).activations("aqsgd:forward=2,backward=4");

  private static final Compression LOCAL = Compression.parse("local:every=2,density=0.25");

  @TempDir Path root;

  private Path copy(String name) throws IOException {
    Path stored = Path.of("src/test/resources");
    try (Stream<Path> files = Files.walk(stored.resolve(name))) {
      for (Path file : files.toList()) {
        Files.copy(file, root.resolve(stored.relativize(file)));
      }
    }
    return root.resolve(name);
  }

  /** Returns the step and the weights' hash on resuming, and then saves after each step. */
  private static List<Long> resumeLocal(int workers, Path folder, int steps) {
    return LocalGroup.run(
            workers,
            world -> {
              float[] weights = new float[16];
              try (LocalUpdates local =
                  LocalUpdates.open(world, "model", Layout.flat(16), Tensor.wrap(weights), LOCAL)) {
                local.resume(folder);
                List<Long> resumed = List.of(local.steps(), (long) Arrays.hashCode(weights));
                for (int step = 0; step < steps; step++) {
                  local.step();
                  local.save(folder);
                }
                return resumed;
              }
            })
        .get(0);
  }

  @Test
  void localUpdatesResumeFromTheirFilesAndKeepThem() throws IOException {
    Path folder = copy("local-v1");
    String[] stored = folder.toFile().list();

    assertThat(resumeLocal(2, folder, 3)).containsExactly(6L, -2021234264L);
    assertThat(resumeLocal(2, folder, 0)).startsWith(9L);
    assertThat(folder.toFile().list()).contains(stored);
  }

  /**
   * That release saved shared weights and momentum for frozen parts too, and residuals for exact
   * ones.
   */
  @Test
  void localUpdatesWithEveryKindOfPartContinueAsTheyDidInThatRelease() throws IOException {
    Path folder = copy("local-parts-v1");
    Layout layout =
        Layout.builder()
            .add("fixed", Layout.Kind.FROZEN, 3)
            .add("w", 8)
            .add("mean", Layout.Kind.STATISTIC, 2)
            .add("b", Layout.Kind.DENSE, 2)
            .build();
    Compression spec = Compression.parse("local:density=0.25,bits=32,keep=0.5,rate=1,momentum=0.5");
    float[] x = new float[15];
    LocalGroup.run(
        1,
        world -> {
          try (LocalUpdates local =
              LocalUpdates.open(world, "model", layout, Tensor.wrap(x), spec)) {
            local.resume(folder);
            local.step();
            local.step();
            return local.steps();
          }
        });
    assertThat(x)
        .containsExactly(
            0,
            1,
            2,
            2.4375f,
            3.25f,
            2.1875f,
            2.0625f,
            3.28125f,
            3.75f,
            3.4453125f,
            3.203125f,
            6.875f,
            7.5f,
            3.9609375f,
            4.265625f);
  }

  @Test
  void twoJobsThatResumedFromTheirOwnOldFilesAreDifferentRuns() throws IOException {
    Path job = Files.move(copy("local-v1"), root.resolve("job"));
    Path other = copy("local-v1");
    Files.delete(other.resolve("step-000000006.rank-0.of-2.checkpoint"));
    Files.delete(other.resolve("step-000000006.rank-1.of-2.checkpoint"));
    resumeLocal(2, job, 1);
    resumeLocal(1, other, 5);
    resumeLocal(1, other, 1);

    LocalGroup.run(
        2,
        world -> {
          try (LocalUpdates local =
              LocalUpdates.open(
                  world, "model", Layout.flat(16), Tensor.wrap(new float[16]), LOCAL)) {
            return assertThatThrownBy(() -> local.resume(world.rank() == 0 ? job : other))
                .isInstanceOf(CheckpointException.class)
                .hasMessageContainingAll(
                    "different runs", "step-000000007", "step-000000008", "step-000000009");
          }
        });
  }

  @Test
  void aFirstSaveThatACrashCutShortDoesNotConflictWithTheNextOnes() throws IOException {
    Path folder = copy("local-v1");
    resumeLocal(2, folder, 1);
    try (Stream<Path> files = Files.list(folder)) {
      for (Path file : files.toList()) {
        if (file.getFileName().toString().matches("step-0+7\\.(rank-1|of).*")) {
          Files.delete(file);
        }
      }
    }

    assertThat(resumeLocal(2, folder, 2)).startsWith(6L);
    assertThat(resumeLocal(2, folder, 0)).startsWith(8L);
  }

  @Test
  void anOlderCheckpointThatIsCompleteDoesNotHideNewerFilesOfMoreWorkers() throws IOException {
    Path folder = copy("local-v1");
    Files.delete(folder.resolve("step-000000006.rank-1.of-2.checkpoint"));
    Files.delete(folder.resolve("step-000000003.rank-1.of-2.checkpoint"));
    Files.move(
        folder.resolve("step-000000003.rank-0.of-2.checkpoint"),
        folder.resolve("step-000000003.rank-0.of-1.checkpoint"));

    assertThat(resumeLocal(2, folder, 0)).containsExactly(6L, -2021234264L);
  }

  private static List<List<Long>> resumePipeline(Path folder) {
    return LocalGroup.run(
        2,
        world -> {
          LinearStage stage = new LinearStage();
          try (Pipeline<float[][]> pipeline = stage.open(world, STAGES)) {
            pipeline.restore(folder);
            List<Long> resumed = List.of(pipeline.step(), (long) Arrays.hashCode(stage.weights));
            float[][] rows = {LocalGroup.gaussian(0, LinearStage.WIDTH)};
            pipeline.train(new long[] {0}, rows, rows);
            pipeline.save(folder);
            // A sample that has no buffer is sent whole.
            assertThat(pipeline.activationBytesSent()).isLessThan(2 * LinearStage.WIDTH);
            return resumed;
          }
        });
  }

  @Test
  void aPipelineResumesFromItsNumberedSavesWithTheirBuffers() throws IOException {
    Path folder = copy("pipeline-v1");

    assertThat(resumePipeline(folder))
        .containsExactly(List.of(2L, -979248264L), List.of(2L, -89355227L));
    assertThat(resumePipeline(folder)).allMatch(resumed -> resumed.get(0) == 3);
  }

  @Test
  void aNumberedSaveWithStagesOfDifferentRunsIsRefused() throws IOException {
    Path folder = copy("pipeline-v1");
    new CheckpointWriter("pipeline")
        .put("pipeline/mark", 7)
        .save(folder.resolve("save-000002/stage-1/replica-0.mark"));
    LocalGroup.run(
        2,
        world -> {
          try (Pipeline<float[][]> pipeline = new LinearStage().open(world, STAGES)) {
            return assertThatThrownBy(() -> pipeline.resume(folder))
                .isInstanceOf(CheckpointException.class)
                .hasMessageContaining("stages of different runs");
          }
        });
  }
}
