package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.server.ParameterServer;
import io.gradwire.training.Replica;
import java.nio.file.Path;
import java.util.function.BiConsumer;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.nd4j.linalg.learning.config.Adam;

/** A worker that joins under ssp or async trains with a member's settings, from its epoch on. */
class AsyncJoinerTest {
  private static final double RATE = 0.05;
  private static final double CUT = 0.001;

  @TempDir Path folder;

  private static boolean work(
      LoopbackServers servers, int rank, BiConsumer<MultiLayerNetwork, Replica> program) {
    return servers.work(
        rank,
        2,
        1,
        world -> {
          MultiLayerNetwork net = Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(RATE)));
          try (Replica replica = GradwireDl4j.attach(net, world, "topk")) {
            program.accept(net, replica);
          }
          return true;
        });
  }

  /** Runs rank 0 of a job whose rank 1 has left at the start. */
  private static void survive(
      LoopbackServers servers, BiConsumer<MultiLayerNetwork, Replica> program) {
    LocalGroup.onThreads(
        2, rank -> work(servers, rank, rank == 0 ? program : (net, replica) -> {}));
  }

  private static void cutAfterAnEpoch(MultiLayerNetwork net) {
    net.fit(Dl4jTestModels.iterator(Dl4jTestModels.batches(0, 8, 8)));
    net.setLearningRate(1, CUT);
    net.fit(Dl4jTestModels.batch(1, 8));
  }

  private static void assertCut(MultiLayerNetwork net, Replica replica) {
    assertThat(net.getLearningRate(0)).isEqualTo(RATE);
    assertThat(net.getLearningRate(1)).isEqualTo(CUT);
    assertThat(replica.epoch()).isOne();
    assertThat(net.getEpochCount()).isOne();
  }

  @ParameterizedTest
  @ValueSource(strings = {"async", "ssp:2"})
  void aJoinerHasTheSettingsAndEpochOfAMember(String consistency) {
    try (LoopbackServers servers = new LoopbackServers(2, consistency)) {
      survive(
          servers,
          (net, replica) -> {
            cutAfterAnEpoch(net);
            work(servers, 1, AsyncJoinerTest::assertCut);
          });
    }
  }

  @Test
  void aJoinerThatComesBeforeAResumedMembersFirstStepGetsThemAfterIt() {
    try (LoopbackServers servers = new LoopbackServers(1, "async")) {
      survive(
          servers,
          (net, replica) -> {
            cutAfterAnEpoch(net);
            replica.save(folder);
          });
    }
    try (LoopbackServers servers = new LoopbackServers(1, "async")) {
      survive(
          servers,
          (net, replica) -> {
            replica.restore(folder);
            work(
                servers,
                1,
                (late, joiner) -> {
                  late.fit(Dl4jTestModels.batch(2, 8));
                  net.fit(Dl4jTestModels.batch(3, 8));
                  late.fit(Dl4jTestModels.batch(4, 8));
                  assertCut(late, joiner);
                });
          });
    }
  }

  @Test
  void aRestartedServerGetsThemAgainFromTheMembers() {
    try (LoopbackServers servers =
        new LoopbackServers("async", ParameterServer.builder().state(folder))) {
      survive(
          servers,
          (net, replica) -> {
            cutAfterAnEpoch(net);
            servers.restart(ParameterServer.builder().state(folder));
            net.fit(Dl4jTestModels.batch(2, 8));
            net.fit(Dl4jTestModels.batch(3, 8));
            work(servers, 1, AsyncJoinerTest::assertCut);
          });
    }
  }

  @Test
  void aJoinerThatCannotTakeAMembersScheduleIsRefused() {
    try (LoopbackServers servers = new LoopbackServers(1, "async")) {
      survive(
          servers,
          (net, replica) -> {
            net.setLearningRate(new ChangedSettingsTest.ManualRate(CUT));
            net.fit(Dl4jTestModels.batch(1, 8));
            assertThatThrownBy(() -> work(servers, 1, (late, joiner) -> {}))
                .cause()
                .isInstanceOf(MismatchException.class)
                .hasMessageContaining("cannot join");
            net.fit(Dl4jTestModels.batch(2, 8));
          });
    }
  }
}
