package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What happens when a worker with checkpoints of its own joins a running job. */
@Tag("slow")
class JoinerCheckpointTest extends CheckpointFixture {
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
                worker.replica().sync();
                done[0] = over.get() ? 1 : 0;
                worker.world().allReduce(Tensor.wrap(done), ReduceOp.SUM);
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
              worker.replica().resume(machine(rank));
              worker.trainTo(2, machine(rank));
              worker.replica().sync();
              while (rank == 0 && !over.get()) {
                worker.replica().sync();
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
          attached(TOPK, (worker, rank) -> catchThrowable(() -> worker.replica().resume(root)));
      Program<Long> first =
          (worker, rank) -> {
            servers.work(0, 1, 1, early);
            worker.replica().resume(root);
            return worker.trainTo(7, root);
          };

      assertThat(servers.run(1, attached(TOPK, first))).containsOnly(7L);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {TOPK, LOCAL})
  void aWorkerThatRejoinsSavesAsPartOfTheRun(String spec) throws Exception {
    LocalGroup.run(2, resumeAndTrain(spec, this::machine, 2));
    Program<Long> rest =
        (worker, rank) -> worker.trainTo(worker.replica().step() + 3, machine(rank));
    long last;
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      Future<Long> stays =
          group.start(
              0,
              attached(
                  spec,
                  (worker, rank) -> {
                    worker.replica().resume(machine(0));
                    // The joiner's first round counts as a step.
                    do {
                      worker.replica().sync();
                    } while (worker.replica().lastRound().isEmpty()
                        || worker.world().view().members().size() == 1);
                    return rest.run(worker, rank);
                  }));
      group.start(1, resumeAndTrain(spec, this::machine, 0)).get();
      Future<Long> rejoins =
          group.start(
              1,
              attached(
                  spec,
                  (worker, rank) -> {
                    assertThat(worker.replica().resume(machine(1))).isTrue();
                    worker.replica().sync();
                    return rest.run(worker, rank);
                  }));
      last = rejoins.get();
      assertThat(stays.get()).isEqualTo(last);
    }
    assertThat(steps(machine(1))).containsExactly((int) last - 1, (int) last);
    assertThat(resumedStep(2, spec, this::machine)).isEqualTo(last);
  }
}
