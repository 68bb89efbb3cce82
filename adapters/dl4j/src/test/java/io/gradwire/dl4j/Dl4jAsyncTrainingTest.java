package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.LocalGroup;
import io.gradwire.Round;
import io.gradwire.server.Receipt;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;

/**
 * Tests replicas under the ssp and async consistency modes, in which the servers hold the weights.
 */
@Tag("slow")
class Dl4jAsyncTrainingTest {

  @TempDir Path folder;

  private static MultiLayerNetwork network(int seed) {
    return Dl4jTestModels.mlp(Dl4jTestModels.config(new Adam(0.02)).seed(seed).weightDecay(0.01));
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2})
  void oneWorkerTrainsAsItWouldAlone(int batchesPerRound) {
    List<DataSet> batches = Dl4jTestModels.batches(1, 8, 8, 5, 8, 3);
    MultiLayerNetwork alone = network(1);
    alone.fit(Dl4jTestModels.iterator(Dl4jTestModels.merged(List.of(batches), batchesPerRound)));
    try (LoopbackServers servers = new LoopbackServers(2, "async")) {
      servers.run(
          1,
          world -> {
            MultiLayerNetwork net = network(1);
            try (Replica replica =
                GradwireDl4j.attach(
                    net, world, ReplicaOptions.of("none").batchesPerRound(batchesPerRound))) {
              net.fit(Dl4jTestModels.iterator(batches));
              assertThat(replica.step()).isEqualTo(alone.getIterationCount());
              assertThat(replica.epoch()).isOne();
            }
            return assertThat(Dl4jTestModels.weights(net))
                .containsExactly(Dl4jTestModels.weights(alone), within(1e-5f));
          });
    }
  }

  @ParameterizedTest
  @CsvSource({"async, dgc:density=0.2, 2147483647", "ssp:2, int8, 2"})
  void workersWithUnequalDataLearnAndEndEqual(String consistency, String spec, int maxLead) {
    DataSet test = Dl4jTestModels.batch(-1, 200);
    try (LoopbackServers servers = new LoopbackServers(2, consistency)) {
      List<List<Object>> ends =
          servers.run(
              3,
              world -> {
                MultiLayerNetwork net = network(1 + world.rank());
                try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
                  for (int batch = 0; batch < 40 * (1 + world.rank()); batch++) {
                    net.fit(Dl4jTestModels.batch(1000L * world.rank() + batch, 16));
                    assertThat(((Receipt) replica.lastRound().orElseThrow()).lead())
                        .isLessThanOrEqualTo(maxLead);
                  }
                  replica.sync();
                  assertThat(replica.step()).isEqualTo(80);
                  assertThat(net.score(test)).isLessThan(network(1).score(test) / 2);
                  return List.<Object>of(Arrays.hashCode(Dl4jTestModels.weights(net)));
                }
              });
      assertThat(ends).containsOnly(ends.get(0));
    }
  }

  @Test
  void allStartFromRankZerosWeights() {
    try (LoopbackServers servers = new LoopbackServers(2, "async")) {
      servers.run(
          3,
          world -> {
            MultiLayerNetwork net = network(1 + world.rank());
            try (Replica replica = GradwireDl4j.attach(net, world, "topk")) {
              replica.sync();
            }
            return assertThat(Dl4jTestModels.weights(net))
                .isEqualTo(Dl4jTestModels.weights(network(1)));
          });
    }
  }

  @Test
  void aBatchThatIsNotFiniteReachesNeitherTheOptimizerNorTheServers() {
    try (LoopbackServers servers = new LoopbackServers(1, "async")) {
      servers.run(
          1,
          world -> {
            MultiLayerNetwork net = network(1);
            try (Replica replica = GradwireDl4j.attach(net, world, "topk")) {
              DataSet bad = Dl4jTestModels.batch(1, 4);
              bad.getFeatures().putScalar(0, Float.NaN);
              net.fit(bad);
              assertThat(replica.lastRound().orElseThrow().leftOut())
                  .containsEntry(0, Round.Reason.NOT_FINITE);
              assertThat(net.getUpdater().getStateViewArray().dup().data().asFloat())
                  .containsOnly(0f);
              assertThat(Dl4jTestModels.weights(net)).isEqualTo(Dl4jTestModels.weights(network(1)));
              return assertThat(replica.step()).isZero();
            }
          });
    }
  }

  @Test
  void oneWorkersFileRestoresTheServersAndEveryWorker() {
    float[] trainAndSave;
    try (LoopbackServers servers = new LoopbackServers(1, "async")) {
      trainAndSave =
          servers
              .run(
                  2,
                  world -> {
                    MultiLayerNetwork net = network(1);
                    try (Replica replica = GradwireDl4j.attach(net, world, "topk:density=0.2")) {
                      net.fit(
                          Dl4jTestModels.iterator(Dl4jTestModels.batches(world.rank(), 8, 8, 8)));
                      replica.sync();
                      if (world.rank() == 1) {
                        replica.save(folder.resolve("1"));
                      }
                    }
                    return Dl4jTestModels.weights(net);
                  })
              .get(1);
    }
    try (LoopbackServers servers = new LoopbackServers(2, "ssp:1")) {
      servers.run(
          3,
          world -> {
            MultiLayerNetwork net = network(7);
            try (Replica replica = GradwireDl4j.attach(net, world, "topk:density=0.2")) {
              replica.restore(folder.resolve("" + world.rank()));
              replica.sync();
              assertThat(List.of(replica.step(), replica.epoch())).containsExactly(3L, 1L);
            }
            return assertThat(Dl4jTestModels.weights(net)).isEqualTo(trainAndSave);
          });
    }
  }

  /** Trains one worker for three steps, which leave a residual, and saves it. */
  private MultiLayerNetwork trainAndSave(String consistency) {
    MultiLayerNetwork net = network(1);
    try (LoopbackServers servers = new LoopbackServers(1, consistency)) {
      servers.run(
          1,
          world -> {
            try (Replica replica = GradwireDl4j.attach(net, world, "topk:density=0.05")) {
              net.fit(Dl4jTestModels.iterator(Dl4jTestModels.batches(1, 8, 8, 8)));
              replica.save(folder);
            }
            return true;
          });
    }
    return net;
  }

  /** Only rank 0 takes a step, in which it sends all of its residual. */
  private float[] oneStepOn(int workers) {
    try (LoopbackServers servers = new LoopbackServers(1, "async")) {
      return servers
          .run(
              workers,
              world -> {
                MultiLayerNetwork net = network(1);
                try (Replica replica = GradwireDl4j.attach(net, world, "topk:density=1,bits=32")) {
                  replica.restore(folder);
                  if (world.rank() == 0) {
                    net.fit(Dl4jTestModels.batch(9, 8));
                  }
                  replica.sync();
                }
                return Dl4jTestModels.weights(net);
              })
          .get(0);
    }
  }

  @Test
  void aResidualIsRestoredOnceHoweverManyWorkersThereAre() {
    MultiLayerNetwork without = trainAndSave("async");
    without.fit(Dl4jTestModels.batch(9, 8));
    float[] alone = oneStepOn(1);
    assertThat(oneStepOn(3)).containsExactly(alone, within(1e-6f));
    assertThat(Nd4j.create(alone).distance1(Nd4j.create(Dl4jTestModels.weights(without))))
        .isGreaterThan(0.1);
  }

  @Test
  void aResidualOfGradientsIsNotTakenForAChangeOfWeights() {
    MultiLayerNetwork without = trainAndSave("sync");
    without.fit(Dl4jTestModels.batch(9, 8));
    assertThat(oneStepOn(1)).containsExactly(Dl4jTestModels.weights(without), within(1e-5f));
  }

  @Test
  void aSaveLeavesWhatFasterAndSlowerWorkersAreWriting() {
    List<Path> theirs = new ArrayList<>();
    try (LoopbackServers servers = new LoopbackServers(1, "async")) {
      servers.run(
          1,
          world -> {
            MultiLayerNetwork net = network(1);
            try (Replica replica = GradwireDl4j.attach(net, world, "topk")) {
              replica.save(folder);
              String own = folder.toFile().list((parent, name) -> name.endsWith(".checkpoint"))[0];
              for (String name :
                  List.of(
                      "." + own.replace("rank-0", "rank-1") + ".1f.tmp",
                      own.replace("00.rank-0", "99.rank-2"))) {
                theirs.add(Files.createFile(folder.resolve(name)));
              }
              Path stale = Files.createFile(folder.resolve("." + own + ".1f.tmp"));
              net.fit(Dl4jTestModels.batch(1, 8));
              replica.save(folder);
              return assertThat(stale).doesNotExist();
            }
          });
    }
    assertThat(theirs).allMatch(Files::exists);
  }

  @Test
  void theFirstWorkersResumeWithoutOneThatHasJoinedMeanwhile() {
    CountDownLatch founded = new CountDownLatch(1);
    CountDownLatch joined = new CountDownLatch(1);
    try (LoopbackServers servers = new LoopbackServers(1, "ssp:2", Duration.ofSeconds(1))) {
      List<float[]> weights =
          LocalGroup.onThreads(
              2,
              rank ->
                  servers.work(
                      rank,
                      2,
                      1,
                      world -> {
                        assertThat(rank == 0 || founded.await(1, TimeUnit.MINUTES)).isTrue();
                        MultiLayerNetwork net = network(1);
                        try (Replica replica = GradwireDl4j.attach(net, world, "topk")) {
                          (rank == 0 ? founded : joined).countDown();
                          assertThat(joined.await(1, TimeUnit.MINUTES)).isTrue();
                          assertThat(replica.resume(folder)).isEqualTo(rank == 1);
                          net.fit(
                              Dl4jTestModels.iterator(Dl4jTestModels.batches(rank, 8, 8, 8, 8)));
                          replica.sync();
                        }
                        return Dl4jTestModels.weights(net);
                      }));
      assertThat(weights.get(0)).isEqualTo(weights.get(1));
    }
  }

  @Test
  void momentumInTheCompressionIsRefused() {
    try (LoopbackServers servers = new LoopbackServers(1, "async")) {
      servers.run(
          1,
          world ->
              assertThatThrownBy(() -> GradwireDl4j.attach(network(1), world, "dgc:momentum=0.9"))
                  .isInstanceOf(IllegalArgumentException.class)
                  .hasMessageContaining("leave those to the optimizer"));
    }
  }
}
