package io.gradwire.training.internal.job;

import static io.gradwire.training.SampleRecordingModel.allOf;
import static io.gradwire.training.SampleRecordingModel.idsOf;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.GroupLostException;
import io.gradwire.LocalGroup;
import io.gradwire.compress.CheckpointException;
import io.gradwire.training.SampleRecordingModel;
import io.gradwire.training.TrainingOptions;
import io.gradwire.training.adapter.TrainingLoop;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class TrainingJobRunnerTest {
  private static final int SIZE = 150;

  @TempDir Path folder;

  /** One process of a job. */
  private static final class Worker {
    final SampleRecordingModel model = new SampleRecordingModel();
    Consumer<TrainingJobRunner> onBatch = runner -> {};
    TrainingLoop.Exporter afterExport = to -> {};
    Optional<Path> exported = Optional.empty();
    private TrainingJobRunner runner;

    Worker run(TrainingOptions options) {
      TrainingLoop loop =
          TrainingLoop.of(
              model,
              batch -> {
                model.backward(batch);
                onBatch.accept(runner);
              },
              to -> {
                Files.writeString(to.resolve("weights"), Arrays.toString(model.weights));
                afterExport.export(to);
              });
      runner = new TrainingJobRunner(loop, SIZE, options);
      exported = runner.run();
      return this;
    }

    /** Acts as on SIGTERM in a batch. */
    Worker stoppedAt(int batch, TrainingOptions options) {
      onBatch =
          running -> {
            if (model.seen.size() == batch) {
              running.requestStop();
            }
          };
      assertThatThrownBy(() -> run(options)).isInstanceOf(CancellationException.class);
      return this;
    }
  }

  private TrainingOptions options(String spec) {
    return TrainingOptions.of(folder).epochs(2).batchSize(4).compression(spec);
  }

  private static List<SampleRecordingModel> models(List<Worker> workers) {
    return workers.stream().map(worker -> worker.model).toList();
  }

  private void assertOneExportOf(List<Worker> workers) throws IOException {
    Path model = folder.resolve("model-epoch-2");
    assertThat(workers.stream().flatMap(worker -> worker.exported.stream())).containsExactly(model);
    for (Worker worker : workers) {
      assertThat(model.resolve("weights")).hasContent(Arrays.toString(worker.model.weights));
    }
    assertThat(namesWith("model-epoch", folder)).containsExactly("model-epoch-2");
  }

  private static List<String> namesWith(String part, Path in) throws IOException {
    try (Stream<Path> files = Files.list(in)) {
      return files.map(file -> "" + file.getFileName()).filter(n -> n.contains(part)).toList();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"dgc", "local"})
  void oneWorkerExportsAndThoseThatStartLaterOnlyLoadTheResult(String spec) throws IOException {
    List<Worker> workers =
        new ArrayList<>(
            LocalGroup.run(3, world -> new Worker().run(options(spec).communicator(world))));
    workers.add(new Worker().run(options(spec)));
    workers.addAll(LocalGroup.run(2, world -> new Worker().run(options(spec).communicator(world))));

    assertOneExportOf(workers);
    assertThat(idsOf(0, models(workers))).isEqualTo(allOf(SIZE));
    assertThat(idsOf(1, models(workers))).isEqualTo(allOf(SIZE));
  }

  @Test
  void theNextLeaderExportsIfTheFirstDiesWhileItWrites() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      List<Worker> workers =
          group.run(
              world -> {
                Worker worker = new Worker();
                TrainingOptions options = options("local").communicator(world);
                if (world.rank() > 0) {
                  return worker.run(options);
                }
                worker.afterExport = to -> group.kill(world);
                assertThatThrownBy(() -> worker.run(options)).hasMessageContaining("left");
                return worker;
              });

      assertOneExportOf(workers);
      assertThat(workers.get(1).exported).isPresent();
      assertThat(group.lastLeader()).isOne();
    }
  }

  @Test
  void aJobWhoseExportFailedOnlyExportsWhenItRunsAgain() throws IOException {
    Worker failing = new Worker();
    failing.afterExport =
        to -> {
          throw new IOException("no space");
        };
    assertThatThrownBy(() -> failing.run(options("local")))
        .isInstanceOf(UncheckedIOException.class)
        .hasMessageContainingAll("no space", "run the job again");
    Worker again = new Worker().run(options("local"));

    assertThat(again.model.seen).isEmpty();
    assertOneExportOf(List.of(failing, again));
  }

  @Test
  void aMachineWithAFolderOfItsOwnRemembersThatAnotherHasExported() throws IOException {
    List<Worker> workers =
        LocalGroup.run(
            2,
            world ->
                new Worker()
                    .run(
                        TrainingOptions.of(folder.resolve("" + world.rank())).communicator(world)));
    Worker restarted = new Worker().run(TrainingOptions.of(folder.resolve("1")));

    assertThat(restarted.exported).isEmpty();
    assertThat(restarted.model.weights).isEqualTo(workers.get(0).model.weights);
    assertThat(namesWith("model", folder.resolve("1")))
        .containsExactly("model-epoch-1.exported-elsewhere");
  }

  @ParameterizedTest
  @ValueSource(strings = {"dgc", "local", "local:every=4"})
  void aWorkerThatIsStoppedHandsOverWithoutARepeatedSample(String spec) throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      List<Worker> workers =
          group.run(
              world -> {
                TrainingOptions options = options(spec).communicator(world);
                return world.rank() == 0
                    ? new Worker().stoppedAt(3, options)
                    : new Worker().run(options);
              });

      assertThat(workers.get(0).model.seen).hasSize(3);
      assertThat(idsOf(0, models(workers))).isEqualTo(allOf(SIZE));
      assertOneExportOf(workers.subList(1, 3));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"dgc", "local"})
  void aJobWhoseWorkersAreAllStoppedAtOnceLosesNoBatch(String spec) throws Exception {
    List<Worker> workers = new ArrayList<>();
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      workers.addAll(
          group.run(world -> new Worker().stoppedAt(3, options(spec).communicator(world))));
    }
    Worker alone = new Worker().run(options(spec));
    workers.add(alone);

    assertThat(idsOf(0, models(workers))).isEqualTo(allOf(SIZE));
    assertOneExportOf(List.of(alone));
  }

  @Test
  void aFinishedJobTrainsOnWhenItIsGivenMoreEpochs() throws IOException {
    new Worker().run(options("local").epochs(1));
    Worker again = new Worker().run(options("local"));

    assertThat(idsOf(0, List.of(again.model))).isEmpty();
    assertThat(idsOf(1, List.of(again.model))).isEqualTo(allOf(SIZE));
    assertThat(namesWith("model-epoch", folder))
        .containsExactlyInAnyOrder("model-epoch-1", "model-epoch-2");
  }

  @Test
  void aGivenGroupDoesNotTrainAModelThatAnOldExportWouldHide() throws IOException {
    Files.createDirectory(folder.resolve("model-epoch-2"));

    LocalGroup.run(
        1,
        world ->
            assertThatThrownBy(() -> new Worker().run(options("local").communicator(world)))
                .isInstanceOf(CheckpointException.class)
                .hasMessageContainingAll("model-epoch-2", "there is none", "another folder"));
  }

  @Test
  void anEarlierCheckpointDoesNotPassForTheFinalWeights() throws IOException {
    new Worker().run(options("local").epochs(1));
    Files.createFile(folder.resolve("model-epoch-2.exported-elsewhere"));

    assertThatThrownBy(() -> new Worker().run(options("local")))
        .isInstanceOf(CheckpointException.class)
        .hasMessageContainingAll("step 38, before the end", "use the exported model");
  }

  private static Worker failingWithTheGroup(TrainingOptions options, Communicator world) {
    Worker worker = new Worker();
    assertThatThrownBy(() -> worker.run(options.communicator(world)))
        .isInstanceOf(GroupLostException.class);
    return worker;
  }

  @ParameterizedTest
  @ValueSource(strings = {"dgc", "local"})
  void aJobThatIsNotElasticSavesWhenAWorkerIsStoppedAndResumesThere(String spec) {
    List<Worker> first =
        LocalGroup.run(
            2,
            world ->
                world.rank() == 1
                    ? new Worker().stoppedAt(5, options(spec).communicator(world))
                    : failingWithTheGroup(options(spec), world));
    Worker alone = new Worker().run(options(spec));

    List<Long> withoutSurvivor = idsOf(0, models(List.of(first.get(1), alone)));
    assertThat(withoutSurvivor).doesNotHaveDuplicates().hasSizeLessThanOrEqualTo(SIZE - 5 * 4);
    assertThat(idsOf(0, models(List.of(first.get(0), first.get(1), alone))))
        .containsAll(allOf(SIZE));
  }

  @ParameterizedTest
  @ValueSource(strings = {"dgc", "local"})
  void aCrashedJobResumesFromItsLastPeriodicSave(String spec) {
    TrainingOptions options = options(spec).saveEvery(10);
    Worker crashing = new Worker();
    crashing.onBatch = runner -> assertThat(crashing.model.seen).hasSizeLessThan(24);
    assertThatThrownBy(() -> crashing.run(options)).isInstanceOf(AssertionError.class);

    assertThat(new Worker().run(options).model.seen.subList(0, 4))
        .isEqualTo(crashing.model.seen.subList(20, 24));
  }
}
