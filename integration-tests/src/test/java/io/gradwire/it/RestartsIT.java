package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What {@code launch} does when workers fail. */
@Tag("slow")
class RestartsIT {
  @TempDir Path folder;

  /**
   * Runs a shell script as each worker, with a folder as $0 and the command of {@link
   * MemberCountingProgram} as "$@".
   */
  private TestProcess launch(
      Map<String, String> variables, String flags, String script, String... stops)
      throws Exception {
    List<String> words = new ArrayList<>(List.of(script, folder.toString()));
    words.addAll(TestProcess.javaCommand(MemberCountingProgram.class));
    List.of(stops).forEach(stop -> words.add(folder.resolve(stop).toString()));
    return TestProcess.gradwire(
        variables, "launch " + flags + " -- bash -c", words.toArray(String[]::new));
  }

  @Test
  void aKilledWrappersOrphanIsEndedAndItsRankJoinsAgain() throws Exception {
    try (TestProcess run =
        launch(Map.of(), "--workers 3 --min-members 2 --restarts 1", "\"$@\"; exit $?", "stop")) {
      run.awaitError("rank 1 counts \\[0, 1, 2]");

      TestProcess.signal(run.worker(0), "KILL");
      run.awaitError("rank 1 counts \\[1, 2]");
      run.awaitError("rank 1 counts \\[0, 1, 2]");
      Files.createFile(folder.resolve("stop"));

      assertThat(run.output())
          .containsExactlyInAnyOrder("rank 0 is done", "rank 1 is done", "rank 2 is done");
      assertThat(run.errors())
          .contains("the coordinator is at 127.0.0.1:", "status 137; after restart 1 of 1");
      run.assertNoProcessIsLeft();
    }
  }

  @Test
  void aJobThatIsNotElasticStartsAgainAsAWholeAndMayFormSeveralGroups() throws Exception {
    try (TestProcess run =
        launch(Map.of(), "--workers 2 --restarts 1", "exec \"$@\"", "stop", "stop")) {
      run.awaitError("rank 0 counts \\[0, 1]");

      TestProcess.signal(run.worker(1), "KILL");
      run.awaitError(".*rank 0 exited with status 1; after restart 1 of 1.*");
      Files.createFile(folder.resolve("stop"));

      assertThat(run.output()).hasSize(4);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aRestartThatComesTooLateNeitherFailsNorHoldsUpTheJob(boolean external) throws Exception {
    String neverAgain = "mkdir $0/$RANK 2>/dev/null || exec sleep 1000; exec \"$@\"";
    try (ElasticJobFixture job = new ElasticJobFixture(folder, true, "30s")) {
      Map<String, String> variables = Map.of();
      if (external) {
        job.startCoordinator();
        variables = Map.of("GRADWIRE_COORDINATOR", job.address(), "GRADWIRE_JOB", "counting");
      }
      try (TestProcess run =
          launch(variables, "--workers 2 --min-members 1 --restarts 5", neverAgain, "stop")) {
        run.awaitError("rank 0 counts \\[0, 1]");
        TestProcess.signal(run.worker(1), "KILL");
        run.awaitError(".*after restart 1 of 5.*");
        Files.createFile(folder.resolve("stop"));

        assertThat(run.output()).containsExactly("rank 0 is done");
        assertThat(run.errors()).contains("too late").doesNotContain("restart 2");
        run.assertNoProcessIsLeft();
      }
    }
  }

  @Test
  void aWorkerThatStaysFrozenDoesNotHoldUpTheJobsEnd() throws Exception {
    try (TestProcess run =
        launch(
            Map.of("GRADWIRE_PEER_TIMEOUT", "3s"),
            "--workers 2 --min-members 1",
            "exec \"$@\"",
            "stop")) {
      run.awaitError("rank 0 counts \\[0, 1]");
      TestProcess.signal(run.worker(1), "STOP");
      run.awaitError("rank 0 counts \\[0]");
      Files.createFile(folder.resolve("stop"));

      assertThat(run.output()).containsExactly("rank 0 is done");
      run.assertNoProcessIsLeft();
    }
  }

  @Test
  void aJobWhoseRankZeroIsKilledAndRestartedSavesOneModelAndEndsWithoutAnError() throws Exception {
    String[] program =
        TestProcess.javaCommand(ModelExportProgram.class, folder.toString()).toArray(String[]::new);
    try (TestProcess run =
        TestProcess.gradwire("launch --workers 3 --min-members 2 --restarts 1 --", program)) {
      assertThat(run.awaitStatus()).as(run.errors()).isZero();
      assertThat(run.errors()).contains("after restart 1 of 1").doesNotContain("Exception");
      assertThat(folder.toFile().list())
          .containsExactlyInAnyOrder("killed", "rejoined", "model-of-rank-1.zip");
    }
  }

  @ParameterizedTest
  @CsvSource({"0, 7", "1, 0"})
  void aJobFailsIfTheWorkerThatFailsAfterTheLastRoundIsItsLeader(int rank, int status)
      throws Exception {
    String script = "touch $0/stop; \"$@\"; [ $RANK != " + rank + " ] || exit 7";
    try (TestProcess run = launch(Map.of(), "--workers 2 --min-members 1", script, "stop")) {
      assertThat(run.awaitStatus()).as(run.errors()).isEqualTo(status);
      assertThat(run.errors().contains("no worker may have saved the model")).isEqualTo(rank == 0);
    }
  }

  @Test
  void aJobFailsIfItsLeaderDiesWhileItExportsAModelThatWasNotSynced() throws Exception {
    String[] program =
        TestProcess.javaCommand(ModelExportProgram.class, folder.toString(), "dies")
            .toArray(String[]::new);
    try (TestProcess run = TestProcess.gradwire("launch --workers 2 --min-members 1 --", program)) {
      assertThat(run.awaitStatus()).as(run.errors()).isEqualTo(137);
      assertThat(run.errors()).contains("no worker may have saved the model");
    }
  }

  @ParameterizedTest
  @CsvSource({
    "export, --workers 2 --min-members 1, 137",
    "export, --workers 3 --servers 1, 137",
    "training, --workers 2 --min-members 1, 0"
  })
  void aJobOutlivesItsLeaderOnlyIfTheNextHasNotPassedTheExport(
      String place, String flags, int status) throws Exception {
    String[] program = TestProcess.javaCommand(LosingTheLeader.class, place).toArray(String[]::new);
    try (TestProcess run = TestProcess.gradwire("launch " + flags + " --", program)) {
      assertThat(run.awaitStatus()).as(run.errors()).isEqualTo(status);
      assertThat(run.errors().contains("no worker may have saved")).isEqualTo(status != 0);
    }
  }

  private TestProcess launchLeading(String script) throws Exception {
    List<String> words = new ArrayList<>(List.of(script, folder.toString()));
    words.addAll(TestProcess.javaCommand(LeaderReportProgram.class));
    return TestProcess.gradwire(
        "launch --workers 2 --min-members 1 --restarts 1 -- bash -c", words.toArray(String[]::new));
  }

  /** Rank 1 fails after the leader has closed, and the leader fails once rank 1 has exited. */
  @Test
  void aLeaderThatClosesAndThenFailsHasNotFinishedTheJob() throws Exception {
    String script =
        "mkdir $0/$RANK 2>/dev/null || exec \"$@\"; [ $RANK = 0 ] || echo $$ >$0/pid; \"$@\"; if ["
            + " $RANK = 1 ]; then until [ -e $0/closed ]; do sleep .05; done; exit 3; fi; touch"
            + " $0/closed; while kill -0 $(cat $0/pid) 2>/dev/null; do sleep .05; done; exit 7";
    try (TestProcess run = launchLeading(script)) {
      assertThat(run.awaitStatus()).as(run.errors()).isZero();
      assertThat(run.errors()).contains("status 3; after restart", "status 7; after restart");
    }
  }

  @Test
  void aJobWhoseLastLeaderFailsIsNotSavedByARestartThatNeverLeads() throws Exception {
    String script = "mkdir $0/$RANK 2>/dev/null || exit 0; \"$@\"; [ $RANK = 1 ] || exit 7";
    try (TestProcess run = launchLeading(script)) {
      assertThat(run.awaitStatus()).as(run.errors()).isEqualTo(7);
    }
  }

  /** Rank 0 succeeds, and the others fail the first two times. */
  @ParameterizedTest
  @CsvSource({
    "--restarts 2, 0, after restart 2 of 2",
    "--restarts 1, 7, 'status 7, so the job has stopped'",
    "--min-members 1, 0, the job goes on without it",
    "--min-members 2, 7, fewer than the minimum of 2"
  })
  void aCommandThatFormsNoGroupIsJudgedByItsExits(String flags, int status, String message)
      throws Exception {
    String script =
        "[ $GRADWIRE_COORDINATOR != 127.0.0.1:$MASTER_PORT ] || exit 9; echo >>$0/$RANK;"
            + " [ $RANK = 0 ] || [ $(wc -l <$0/$RANK) = 3 ] || exit 7";
    try (TestProcess run = launch(Map.of(), "--workers 3 " + flags, script)) {
      assertThat(run.awaitStatus()).isEqualTo(status);
      assertThat(run.errors()).contains(message);
    }
  }
}
