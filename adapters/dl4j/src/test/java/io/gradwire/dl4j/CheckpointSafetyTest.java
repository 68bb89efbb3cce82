package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.compress.CheckpointException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** No save deletes, and no resume skips, a checkpoint that the job has not continued from. */
@Tag("slow")
class CheckpointSafetyTest extends CheckpointFixture {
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
                    worker.replica().resume(machine(0));
                    worker.trainTo(2, machine(0));
                    worker.replica().sync();
                    while (!over.get()) {
                      worker.replica().sync();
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

  @Test
  void anotherProgramMayRestoreFromARunningJobsFolderButNotResumeOrSaveThere() {
    Program<Long> second =
        (worker, rank) -> {
          assertThatThrownBy(() -> worker.replica().resume(root))
              .hasMessageContaining("another running job");
          worker.replica().restore(root);
          assertThatThrownBy(() -> worker.replica().save(root))
              .hasMessageContaining("another running job");
          return worker.replica().step();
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
              while (rank == 1 && worker.replica().step() < 6) {
                worker.step();
                assertThatThrownBy(() -> worker.replica().save(notAFolder))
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
                    worker
                        .net()
                        .fit(Dl4jTestModels.iterator(Dl4jTestModels.batches(rank, 8, 8, 8)));
                    assertThat(worker.replica().step()).isEqualTo(3 * epoch);
                    if (worker.world().view().isLeader()) {
                      worker.replica().save(root);
                    }
                  }
                  return List.of(worker.replica().step(), worker.replica().epoch());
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
                                  while (worker.replica().step() < 12) {
                                    worker.step();
                                    if (worker.replica().step() == 3 && rank == 0) {
                                      worker.replica().save(root);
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
                float[] newest = Dl4jTestModels.weights(worker.net());
                assertThat(worker.replica().resume(root)).isTrue();
                assertThat(Dl4jTestModels.weights(worker.net())).isEqualTo(newest);
                worker.replica().restore(root);
                return assertThat(worker.replica().step()).isEqualTo(2);
              }));
      // Another process continues from the servers' state, and so belongs to the same run.
      servers.run(1, attached(TOPK, (worker, rank) -> worker.trainTo(5, root)));
    }
    assertThat(steps(root)).containsExactly(4, 5);
  }
}
