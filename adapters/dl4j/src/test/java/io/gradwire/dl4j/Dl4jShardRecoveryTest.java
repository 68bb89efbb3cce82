package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.ElasticGroup;
import io.gradwire.training.DataAssignment;
import io.gradwire.training.Replica;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.LongStream;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.learning.config.Adam;

/** Tests sharded replicas in an elastic group that loses a worker. */
class Dl4jShardRecoveryTest {
  private static MultiLayerNetwork adam() {
    return Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(0.01)));
  }

  /** All workers have the same batches, so their number does not change the result. */
  @Test
  void anEpochThatALossInterruptsIsTrainedAgainFromTheCheckpoint(@TempDir Path folder)
      throws Exception {
    List<DataSet> batches = Dl4jTestModels.batches(1, 8, 8, 8);
    MultiLayerNetwork alone = adam();
    // The loss drops the second batch of the second epoch, and undoes the first.
    List.of(0, 1, 2, 2, 0, 1, 2, 0, 1, 2).forEach(index -> alone.fit(batches.get(index)));
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      group.run(
          world -> {
            MultiLayerNetwork net = adam();
            try (Replica replica = GradwireDl4j.attach(net, world, Dl4jShardingTest.LOSSLESS)) {
              while (replica.epoch() < 3) {
                if (world.rank() == 0 && replica.epoch() == 1) {
                  net.fit(batches.get(0));
                  // Unlike a crash, this waits until the others have finished that step too.
                  world.leave(Duration.ofMinutes(1));
                  return closeKilled(replica);
                }
                net.fit(Dl4jTestModels.iterator(batches));
                if (replica.step() != 4) {
                  replica.save(folder);
                }
              }
              assertThat(replica.step()).isEqualTo(10);
            }
            assertThat(net.getEpochCount()).isEqualTo(3);
            return assertThat(Dl4jTestModels.weights(net))
                .containsExactly(Dl4jTestModels.weights(alone), within(1e-5f));
          });
    }
  }

  private static <T> T closeKilled(Replica replica) {
    catchThrowable(replica::close);
    return null;
  }

  @Test
  void assignedDataGoesBackWithTheCheckpoint(@TempDir Path folder) throws Exception {
    List<List<Long>> keptSamples;
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      keptSamples =
          group.run(
              world -> {
                MultiLayerNetwork net = adam();
                List<Long> kept = new ArrayList<>();
                try (Replica replica = GradwireDl4j.attach(net, world, Dl4jShardingTest.LOSSLESS)) {
                  DataAssignment data = replica.assignData(60, 4, 1);
                  int saved = -1;
                  for (long[] batch : data) {
                    long before = replica.step();
                    if (world.rank() == 1 && before == 3) {
                      group.kill(world);
                      closeKilled(replica);
                      return kept.subList(0, saved);
                    }
                    net.fit(Dl4jTestModels.batch((int) batch[0], batch.length));
                    Arrays.stream(batch).forEach(kept::add);
                    // The survivors may find the loss in the first step after the save.
                    if (replica.step() <= before) {
                      kept.subList(saved, kept.size()).clear();
                    } else if (replica.step() == 2) {
                      replica.save(folder);
                      saved = kept.size();
                    }
                  }
                  assertThat(replica.epoch()).isEqualTo(1);
                }
                return kept;
              });
    }
    assertThat(keptSamples.stream().flatMap(List::stream))
        .containsExactlyInAnyOrderElementsOf(LongStream.range(0, 60).boxed().toList());
  }
}
