package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Round;
import io.gradwire.server.Receipt;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.learning.config.Adam;

/** Replicas under ssp and async, whose weights the servers hold. */
class OwnSpeedTest {

  @TempDir Path folder;

  private static MultiLayerNetwork network(int seed) {
    return Models.mlp(Models.config(new Adam(0.02)).seed(seed).weightDecay(0.01));
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2})
  void oneWorkerTrainsAsItWouldAlone(int batchesPerRound) {
    List<DataSet> batches = Models.batches(1, 8, 8, 5, 8, 3);
    MultiLayerNetwork alone = network(1);
    alone.fit(Models.iterator(Models.merged(List.of(batches), batchesPerRound)));
    try (Servers servers = new Servers(2, "async")) {
      servers.run(
          1,
          world -> {
            MultiLayerNetwork net = network(1);
            try (Replica replica =
                GradwireDl4j.attach(
                    net, world, ReplicaOptions.of("none").batchesPerRound(batchesPerRound))) {
              net.fit(Models.iterator(batches));
              assertThat(replica.step()).isEqualTo(alone.getIterationCount());
              assertThat(replica.epoch()).isOne();
            }
            return assertThat(Models.weights(net))
                .containsExactly(Models.weights(alone), within(1e-5f));
          });
    }
  }

  @ParameterizedTest
  @CsvSource({"async, dgc:density=0.2, 2147483647", "ssp:2, int8, 2"})
  void workersWithUnequalSharesLearnAndEndAlike(String consistency, String spec, int maxLead) {
    DataSet test = Models.batch(-1, 200);
    try (Servers servers = new Servers(2, consistency)) {
      List<List<Object>> ends =
          servers.run(
              3,
              world -> {
                MultiLayerNetwork net = network(1 + world.rank());
                try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
                  for (int batch = 0; batch < 40 * (1 + world.rank()); batch++) {
                    net.fit(Models.batch(1000L * world.rank() + batch, 16));
                    assertThat(((Receipt) replica.lastRound().orElseThrow()).lead())
                        .isLessThanOrEqualTo(maxLead);
                  }
                  replica.sync();
                  assertThat(replica.step()).isEqualTo(80);
                  assertThat(net.score(test)).isLessThan(network(1).score(test) / 2);
                  return List.<Object>of(Arrays.hashCode(Models.weights(net)));
                }
              });
      assertThat(ends).containsOnly(ends.get(0));
    }
  }

  @Test
  void allStartFromRankZerosWeights() {
    try (Servers servers = new Servers(2, "async")) {
      servers.run(
          3,
          world -> {
            MultiLayerNetwork net = network(1 + world.rank());
            try (Replica replica = GradwireDl4j.attach(net, world, "topk")) {
              replica.sync();
            }
            return assertThat(Models.weights(net)).isEqualTo(Models.weights(network(1)));
          });
    }
  }

  @Test
  void aBatchThatIsNotFiniteReachesNeitherTheOptimizerNorTheServers() {
    try (Servers servers = new Servers(1, "async")) {
      servers.run(
          1,
          world -> {
            MultiLayerNetwork net = network(1);
            try (Replica replica = GradwireDl4j.attach(net, world, "topk")) {
              DataSet bad = Models.batch(1, 4);
              bad.getFeatures().putScalar(0, Float.NaN);
              net.fit(bad);
              assertThat(replica.lastRound().orElseThrow().leftOut())
                  .containsEntry(0, Round.Reason.NOT_FINITE);
              assertThat(net.getUpdater().getStateViewArray().dup().data().asFloat())
                  .containsOnly(0f);
              assertThat(Models.weights(net)).isEqualTo(Models.weights(network(1)));
              return assertThat(replica.step()).isZero();
            }
          });
    }
  }

  @Test
  void oneWorkersFileRestoresTheServersAndEveryWorker() {
    float[] saved;
    try (Servers servers = new Servers(1, "async")) {
      saved =
          servers
              .run(
                  2,
                  world -> {
                    MultiLayerNetwork net = network(1);
                    try (Replica replica = GradwireDl4j.attach(net, world, "topk:density=0.2")) {
                      net.fit(Models.iterator(Models.batches(world.rank(), 8, 8, 8)));
                      replica.sync();
                      if (world.rank() == 1) {
                        replica.save(folder.resolve("1"));
                      }
                    }
                    return Models.weights(net);
                  })
              .get(1);
    }
    try (Servers servers = new Servers(2, "ssp:1")) {
      servers.run(
          3,
          world -> {
            MultiLayerNetwork net = network(7);
            try (Replica replica = GradwireDl4j.attach(net, world, "topk:density=0.2")) {
              replica.restore(folder.resolve("" + world.rank()));
              replica.sync();
              assertThat(List.of(replica.step(), replica.epoch())).containsExactly(3L, 1L);
            }
            return assertThat(Models.weights(net)).isEqualTo(saved);
          });
    }
  }

  @Test
  void momentumInTheCompressionIsRefused() {
    try (Servers servers = new Servers(1, "async")) {
      servers.run(
          1,
          world ->
              assertThatThrownBy(() -> GradwireDl4j.attach(network(1), world, "dgc:momentum=0.9"))
                  .isInstanceOf(IllegalArgumentException.class)
                  .hasMessageContaining("leave those to the optimizer"));
    }
  }
}
