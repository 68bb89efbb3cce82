package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.ReduceOp;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Tensor;
import io.gradwire.training.Replica;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.IntFunction;
import java.util.stream.Stream;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.nd4j.linalg.learning.config.Sgd;

/** No save deletes, and no resume skips, a checkpoint that the job has not continued from. */
@Tag("slow")
class CheckpointSafetyTest {
  private static final String TOPK = "topk:density=0.1";
  private static final String LOCAL = "local:every=2,density=0.1";

  @TempDir Path root;

  private record Worker(Communicator world, MultiLayerNetwork net, Replica replica) {
    void step() {
      net.fit(Dl4jTestModels.batch(100 * replica.step() + world.rank(), 8));
    }

    /** Saves after each step. */
    long trainTo(long step, Path folder) {
      while (replica.step() < step) {
        step();
        replica.save(folder);
      }
      return replica.step();
    }
  }

  private interface Program<T> {
    T run(Worker worker, int rank) throws Exception;
  }

  private static <T> LocalGroup.Work<T> attached(String spec, Program<T> program) {
    return world -> {
      MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(0.1)));
      try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
        return program.run(new Worker(world, net, replica), world.rank());
      }
    };
  }

  private Path machine(int rank) {
    return root.resolve("machine" + rank);
  }

  private static LocalGroup.Work<Long> resumeAndTrain(
      String spec, IntFunction<Path> folders, long step) {
    return attached(
        spec,
        (worker, rank) -> {
          worker.replica.resume(folders.apply(rank));
          return worker.trainTo(step, folders.apply(rank));
        });
  }

  private static long resumedStep(int workers, String spec, IntFunction<Path> folders) {
    return LocalGroup.run(workers, resumeAndTrain(spec, folders, 0)).get(0);
  }

  private static LocalGroup.Work<String> refusal(String spec, IntFunction<Path> folders) {
    return attached(
        spec,
        (worker, rank) -> {
          Throwable thrown = catchThrowable(() -> worker.replica.resume(folders.apply(rank)));
          assertThat(thrown).isInstanceOf(CheckpointException.class);
          return thrown.getMessage();
        });
  }

  private static List<String> files(Path folder) {
    return Stream.of(folder.toFile().list()).sorted().toList();
  }

  /** The step of each file that a rank has written. */
  private static List<Integer> steps(Path folder) {
    return files(folder).stream()
        .filter(name -> name.endsWith(".checkpoint"))
        .map(name -> Integer.parseInt(name.substring(5, 14)))
        .toList();
  }

  private static void copy(Path from, Path to) throws IOException {
    Files.createDirectories(to);
    for (String name : files(from)) {
      Files.copy(from.resolve(name), to.resolve(name));
    }
  }

  @Test
  void aReplacementsTestRunIsNamedAndTheJobResumesOnceItIsGone() {
    LocalGroup.run(4, resumeAndTrain(TOPK, this::machine, 5));
    Path replacement = root.resolve("replacement");
    LocalGroup.run(1, resumeAndTrain(TOPK, rank -> replacement, 1));

    assertThat(LocalGroup.run(4, refusal(TOPK, rank -> rank == 3 ? replacement : machine(rank))))
        .allSatisfy(
            message ->
                assertThat(message)
                    .contains(
                        files(replacement).get(0) + " on rank 3",
                        "step-000000005.rank-*.of-4",
                        "on ranks [0, 1, 2]"));
    assertThat(resumedStep(4, TOPK, rank -> machine(rank == 3 ? 9 : rank))).isEqualTo(5);
  }

  @Test
  void aMachineThatMissedLaterSavesDoesNotRollTheJobBack() throws IOException {
    LocalGroup.run(1, resumeAndTrain(TOPK, this::machine, 1));
    copy(machine(0), machine(9));
    LocalGroup.run(2, resumeAndTrain(TOPK, this::machine, 5));

    assertThat(resumedStep(2, TOPK, rank -> machine(rank == 0 ? 9 : 1))).isEqualTo(5);
  }

  @ParameterizedTest
  @CsvSource({"none, false", "none, true", "local, false"})
  void anOldMachineRefusesAGroupThatRestartedWithoutItsWork(String spec, boolean fromOlderSave)
      throws Exception {
    LocalGroup.run(1, resumeAndTrain(spec, rank -> machine(1), 1));
    if (fromOlderSave) {
      copy(machine(1), machine(0));
    }
    LocalGroup.run(1, resumeAndTrain(spec, rank -> machine(1), 20));
    List<String> before = files(machine(1));
    AtomicBoolean over = new AtomicBoolean();
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      LocalGroup.Work<Long> first = resumeAndTrain(spec, rank -> machine(rank == 0 ? 0 : 9), 2);
      Future<Long> gone = group.start(1, first);
      Future<Boolean> running =
          group.start(
              0,
              attached(
                  spec,
                  (worker, rank) -> {
                    worker.replica.resume(machine(0));
                    worker.trainTo(2, machine(0));
                    worker.replica.sync();
                    while (!over.get()) {
                      worker.replica.sync();
                    }
                    return true;
                  }));
      gone.get();
      String[] reason = {"step-000000020.rank-0.of-1", "the running group is at step 2"};
      try {
        assertThat(group.start(1, refusal(spec, this::machine)).get()).contains(reason);
      } finally {
        over.set(true);
      }
      assertThatThrownBy(running::get).hasMessageContainingAll(reason);
    }
    assertThat(files(machine(1))).isEqualTo(before);
    if (fromOlderSave) {
      assertThat(resumedStep(2, spec, this::machine)).isEqualTo(20);
      LocalGroup.run(1, resumeAndTrain(spec, this::machine, 3));
      assertThat(LocalGroup.run(2, refusal(spec, this::machine)).get(0))
          .contains("diverged from", "step-000000020", "step-000000003");
    }
  }

  @ParameterizedTest
  @CsvSource({"none, 20, true", "local, 20, true", "none, 1, false"})
  void everyMemberOfAGroupThatStartedAfreshFailsIfAJoinerIsFurtherOn(
      String spec, int saved, boolean fails) throws Exception {
    LocalGroup.run(1, resumeAndTrain(spec, rank -> machine(9), saved));
    AtomicBoolean over = new AtomicBoolean();
    LocalGroup.Work<Boolean> member =
        attached(
            spec,
            (worker, rank) -> {
              worker.trainTo(2, root);
              float[] done = {0};
              while (rank < 2 && done[0] == 0) {
                worker.replica.sync();
                done[0] = over.get() ? 1 : 0;
                worker.world.allReduce(Tensor.wrap(done), ReduceOp.SUM);
              }
              return true;
            });
    try (ElasticGroup group = new ElasticGroup(3, 1)) {
      List<Future<Boolean>> members = List.of(group.start(0, member), group.start(1, member));
      group.start(2, member).get();
      try {
        group.start(2, refusal(spec, rank -> machine(9))).get();
      } finally {
        over.set(true);
      }
      for (Future<Boolean> each : members) {
        if (fails) {
          assertThatThrownBy(each::get).hasMessageContaining("step-000000020.rank-0.of-1");
        } else {
          assertThat(each.get()).isTrue();
        }
      }
    }
  }

  @ParameterizedTest
  @CsvSource({"sync, 20, true", "async, 20, true", "sync, 1, false", "async, 1, false"})
  void aJobOnParameterServersFailsOnlyIfAJoinerIsFurtherOn(
      String consistency, int saved, boolean fails) throws Exception {
    LocalGroup.run(1, resumeAndTrain(TOPK, rank -> machine(9), saved));
    AtomicBoolean over = new AtomicBoolean();
    LocalGroup.Work<Boolean> member =
        attached(
            TOPK,
            (worker, rank) -> {
              worker.replica.resume(machine(rank));
              worker.trainTo(2, machine(rank));
              worker.replica.sync();
              while (rank == 0 && !over.get()) {
                worker.replica.sync();
              }
              if (rank == 0) {
                worker.step();
              }
              return true;
            });
    try (LoopbackServers servers = new LoopbackServers(2, consistency)) {
      FutureTask<Boolean> stays = new FutureTask<>(() -> servers.work(0, 2, 1, member));
      new Thread(stays).start();
      try {
        servers.work(1, 2, 1, member);
        assertThat(servers.work(1, 2, 1, refusal(TOPK, rank -> machine(9))))
            .contains("has not resumed from that checkpoint");
      } finally {
        over.set(true);
      }
      if (fails) {
        assertThatThrownBy(stays::get)
            .hasRootCauseInstanceOf(MismatchException.class)
            .hasMessageContaining("step-000000020.rank-0.of-1");
        assertThat(servers.run(2, resumeAndTrain(TOPK, rank -> machine(9), 0))).containsOnly(20L);
      } else {
        assertThat(stays.get()).isTrue();
      }
    }
  }

  @Test
  void underAsyncAJoinerDoesNotStopAGroupThatIsAboutToResumeFromItsCheckpoint() {
    LocalGroup.run(1, resumeAndTrain(TOPK, rank -> root, 5));
    try (LoopbackServers servers = new LoopbackServers(1, "async")) {
      LocalGroup.Work<Throwable> early =
          attached(TOPK, (worker, rank) -> catchThrowable(() -> worker.replica.resume(root)));
      Program<Long> first =
          (worker, rank) -> {
            servers.work(0, 1, 1, early);
            worker.replica.resume(root);
            return worker.trainTo(7, root);
          };

      assertThat(servers.run(1, attached(TOPK, first))).containsOnly(7L);
    }
  }

  @Test
  void anotherProgramMayRestoreFromARunningJobsFolderButNotResumeOrSaveThere() {
    Program<Long> second =
        (worker, rank) -> {
          assertThatThrownBy(() -> worker.replica.resume(root))
              .hasMessageContaining("another running job");
          worker.replica.restore(root);
          assertThatThrownBy(() -> worker.replica.save(root))
              .hasMessageContaining("another running job");
          return worker.replica.step();
        };
    Map<String, String> quick = Map.of("GRADWIRE_PEER_TIMEOUT", "200ms");
    LocalGroup.run(
        1,
        attached(
            TOPK,
            (worker, rank) -> {
              worker.trainTo(2, root);
              assertThat(LocalGroup.run(1, quick, attached(TOPK, second))).containsOnly(2L);
              return worker.trainTo(4, root);
            }));

    assertThat(resumedStep(1, TOPK, rank -> root)).isEqualTo(4);
  }

  @ParameterizedTest
  @ValueSource(strings = {TOPK, LOCAL})
  void aWorkerThatRejoinsSavesAsPartOfTheRun(String spec) throws Exception {
    LocalGroup.run(2, resumeAndTrain(spec, this::machine, 2));
    Program<Long> rest = (worker, rank) -> worker.trainTo(worker.replica.step() + 3, machine(rank));
    long last;
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      Future<Long> stays =
          group.start(
              0,
              attached(
                  spec,
                  (worker, rank) -> {
                    worker.replica.resume(machine(0));
                    // The joiner's first round counts as a step.
                    do {
                      worker.replica.sync();
                    } while (worker.replica.lastRound().isEmpty()
                        || worker.world.view().members().size() == 1);
                    return rest.run(worker, rank);
                  }));
      group.start(1, resumeAndTrain(spec, this::machine, 0)).get();
      Future<Long> rejoins =
          group.start(
              1,
              attached(
                  spec,
                  (worker, rank) -> {
                    assertThat(worker.replica.resume(machine(1))).isTrue();
                    worker.replica.sync();
                    return rest.run(worker, rank);
                  }));
      last = rejoins.get();
      assertThat(stays.get()).isEqualTo(last);
    }
    assertThat(steps(machine(1))).containsExactly((int) last - 1, (int) last);
    assertThat(resumedStep(2, spec, this::machine)).isEqualTo(last);
  }

  @ParameterizedTest
  @ValueSource(strings = {TOPK, LOCAL})
  void aRunThatDoesNotResumeKeepsBothItsOwnCheckpointsAndTheFolders(String spec) {
    LocalGroup.run(2, resumeAndTrain(spec, rank -> root, 3));
    List<String> first = files(root);
    LocalGroup.run(2, attached(spec, (worker, rank) -> worker.trainTo(5, root)));

    assertThat(files(root)).containsAll(first);
    assertThat(steps(root)).containsExactly(2, 2, 3, 3, 4, 4, 5, 5);
    assertThat(LocalGroup.run(2, refusal(spec, rank -> root)).get(1))
        .contains("different runs", "step-000000003", "step-000000005");
  }

  @Test
  void aSecondJobDoesNotResumeWithTheFirstOnesWeights() {
    Map<String, String> first = Map.of("GRADWIRE_JOB", "cats");
    LocalGroup.run(2, first, resumeAndTrain(TOPK, rank -> root, 1));

    assertThat(LocalGroup.run(2, Map.of("GRADWIRE_JOB", "dogs"), refusal(TOPK, rank -> root)))
        .allSatisfy(message -> assertThat(message).contains("\"cats\"", "\"dogs\"", "step-0"));
    assertThat(LocalGroup.run(2, first, resumeAndTrain(TOPK, rank -> root, 0))).containsOnly(1L);
  }

  @ParameterizedTest
  @CsvSource({"topk, false", "local, false", "topk, true"})
  void savesThatFailOnOneRankNeverCostTheLastCompleteCheckpoint(String spec, boolean throughServers)
      throws IOException {
    Path notAFolder = Files.createFile(root.resolve("file"));
    LocalGroup.Work<Long> work =
        attached(
            spec,
            (worker, rank) -> {
              worker.trainTo(2, machine(rank));
              while (rank == 1 && worker.replica.step() < 6) {
                worker.step();
                assertThatThrownBy(() -> worker.replica.save(notAFolder))
                    .isInstanceOf(CheckpointException.class);
              }
              return worker.trainTo(6, machine(rank));
            });
    if (throughServers) {
      try (LoopbackServers servers = new LoopbackServers(1, "sync")) {
        servers.run(2, work);
      }
    } else {
      LocalGroup.run(2, work);
    }

    assertThat(steps(machine(0))).containsExactly(2, 5, 6);
    assertThat(steps(machine(1))).contains(2);
    assertThat(resumedStep(2, spec, this::machine)).isEqualTo(6);
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", LOCAL})
  void theLeaderAloneMaySaveAfterEachEpoch(String spec) {
    List<List<Long>> ends =
        LocalGroup.run(
            2,
            attached(
                spec,
                (worker, rank) -> {
                  for (int epoch = 1; epoch <= 4; epoch++) {
                    worker.net.fit(Dl4jTestModels.iterator(Dl4jTestModels.batches(rank, 8, 8, 8)));
                    assertThat(worker.replica.step()).isEqualTo(3 * epoch);
                    if (worker.world.view().isLeader()) {
                      worker.replica.save(root);
                    }
                  }
                  return List.of(worker.replica.step(), worker.replica.epoch());
                }));

    assertThat(ends).containsOnly(List.of(12L, 4L));
    assertThat(steps(root)).containsExactly(9, 12);
    assertThat(resumedStep(2, spec, rank -> root)).isEqualTo(12);
  }

  @Test
  void underLocalUpdatesTheLeadersSaveBetweenTwoStepsFailsAtOnceAndIsNamed() {
    LocalGroup.run(
        2,
        world ->
            assertThatThrownBy(
                    () ->
                        attached(
                                LOCAL,
                                (worker, rank) -> {
                                  while (worker.replica.step() < 12) {
                                    worker.step();
                                    if (worker.replica.step() == 3 && rank == 0) {
                                      worker.replica.save(root);
                                    }
                                  }
                                  throw new AssertionError("rank " + rank + " has trained on");
                                })
                            .run(world))
                .hasMessageContaining("rank 0 has called save")
                .hasMessageNotContaining("GRADWIRE_MIN_MEMBERS"));
  }

  @Test
  void underAsyncAResumeKeepsWhatTheServersHaveLearnedSinceAndARestoreDoesNot() {
    try (LoopbackServers servers = new LoopbackServers(1, "async")) {
      servers.run(
          1,
          attached(
              TOPK,
              (worker, rank) -> {
                worker.trainTo(2, root);
                worker.step();
                float[] newest = Dl4jTestModels.weights(worker.net);
                assertThat(worker.replica.resume(root)).isTrue();
                assertThat(Dl4jTestModels.weights(worker.net)).isEqualTo(newest);
                worker.replica.restore(root);
                return assertThat(worker.replica.step()).isEqualTo(2);
              }));
      // Another process continues from the servers' state, and so belongs to the same run.
      servers.run(1, attached(TOPK, (worker, rank) -> worker.trainTo(5, root)));
    }
    assertThat(steps(root)).containsExactly(4, 5);
  }
}
