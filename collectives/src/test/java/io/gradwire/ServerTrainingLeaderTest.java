package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

/**
 * Workers that train through parameter servers make no rounds, so their leader must change with the
 * view.
 */
class ServerTrainingLeaderTest {
  /** The servers are dialled only when a model is attached. */
  private static final Map<String, String> SERVED =
      Map.of("GRADWIRE_PEER_TIMEOUT", "1h", "GRADWIRE_SERVERS", "127.0.0.1:1");

  @Test
  void aBarrierAfterTheExportDoesNotPassTheLeadOn() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1, SERVED)) {
      List<Boolean> leads =
          group.run(
              world -> {
                boolean exports = world.view().isLeader();
                world.barrier();
                if (exports) {
                  return true;
                }
                assertThat(ElasticGroup.whenAlone(world).await(1, TimeUnit.MINUTES)).isTrue();
                return world.view().isLeader();
              });
      assertThat(leads).containsExactly(true, false);
    }
  }

  @Test
  void theNextWorkerLeadsOnceRankZeroIsLost() throws Exception {
    try (ElasticGroup group = new ElasticGroup(2, 1, SERVED)) {
      group.run(
          world -> {
            if (world.rank() == 0) {
              assertThat(world.view().isLeader()).isTrue();
              group.kill(world);
              return null;
            }
            assertThat(ElasticGroup.whenAlone(world).await(1, TimeUnit.MINUTES)).isTrue();
            assertThat(world.view().isLeader()).isTrue();
            return null;
          });
    }
  }
}
