package io.gradwire.training.adapter;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.training.ReplicaOptions;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.Map;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What the adapter interface refuses. The contract suite tests what it accepts. */
class ReplicaDriverTest {
  private static final ReplicaOptions NONE = ReplicaOptions.of("none");

  private static final class FourWeights implements ModelAdapter {
    final float[] weights = new float[4];
    float[] gradient = {1, 2, 3, 4};
    float[] state = {};
    double rate = 1;
    int releases;

    @Override
    public Layout layout() {
      return Layout.flat(weights.length);
    }

    @Override
    public Tensor weights() {
      return Tensor.wrap(weights);
    }

    @Override
    public Tensor gradient() {
      return Tensor.wrap(gradient);
    }

    @Override
    public void runOptimizer(Round round) {
      for (int i = 0; i < weights.length; i++) {
        weights[i] -= (float) rate * gradient[i];
      }
    }

    @Override
    public Tensor optimizerState() {
      return Tensor.wrap(state);
    }

    @Override
    public Map<String, Hyperparameter> hyperparameters() {
      return Map.of("the rate", Hyperparameter.ofDouble(() -> rate, next -> rate = next));
    }

    @Override
    public void release() {
      releases++;
    }
  }

  private final FourWeights model = new FourWeights();

  @Test
  void theCoordinatorLearnsEachWorkersStepEpochAndRate() throws InterruptedException {
    try (ElasticGroup group = new ElasticGroup(2, 2)) {
      group.run(
          world -> {
            try (ReplicaDriver replica = ReplicaDriver.open(world, new FourWeights(), NONE)) {
              for (int batch = 0; batch < 3; batch++) {
                replica.onBatch(8);
              }
              replica.endEpoch();
              group.awaitStatus(
                  status ->
                      status.workerStatus().stream()
                          .map(worker -> worker.progress().training())
                          .allMatch(
                              training ->
                                  training.step() == 3
                                      && training.epoch() == 1
                                      && training.samplesPerSecond() > 0));
              world.barrier();
            }
            return assertThat(WorkerContext.of(world).telemetry().observers().training().samples())
                .isEqualTo(24);
          });
    }
  }

  private static Object assertRefused(ThrowingCallable call, String words) {
    return assertThatThrownBy(call)
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining(words);
  }

  private void assertOpenRefused(ReplicaOptions options, String words) {
    LocalGroup.run(
        1, world -> assertRefused(() -> ReplicaDriver.open(world, model, options), words));
    assertThat(model.releases).isOne();
  }

  @Test
  void aGradientOfAnotherLengthIsRefused() {
    model.gradient = new float[3];
    assertOpenRefused(NONE, "gradient() has 3 elements, but its layout has 4");
  }

  @Test
  void dgcIsRefusedForAnOptimizerWithStateThatHandsOverNoMomentum() {
    model.state = new float[8];
    assertOpenRefused(ReplicaOptions.of("dgc"), "does not hand over a momentum");
  }

  @Test
  void shardingIsRefusedWithoutAShardedOptimizer() {
    assertOpenRefused(ReplicaOptions.ofSharded(), "no ShardedOptimizer");
  }

  @Test
  void serversWithoutTheirArtifactAreRefusedByItsName() throws Exception {
    try (ServerSocket server = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"));
        ElasticGroup group =
            new ElasticGroup(
                2, 1, Map.of("GRADWIRE_SERVERS", "127.0.0.1:" + server.getLocalPort()))) {
      group.run(
          world ->
              assertRefused(
                  () -> ReplicaDriver.open(world, new FourWeights(), NONE),
                  "io.gradwire:gradwire-parameter-server"));
    }
  }

  @ParameterizedTest
  @ValueSource(doubles = {0, -1, Double.NaN, Double.POSITIVE_INFINITY})
  void anImpossibleBatchSizeIsRefusedAndChangesNothing(double examples) {
    LocalGroup.run(
        1,
        world -> {
          try (ReplicaDriver replica = ReplicaDriver.open(world, model, NONE)) {
            assertRefused(() -> replica.onBatch(examples), "positive number");
            replica.onBatch(1);
            return assertThat(replica.step()).isOne();
          }
        });

    assertThat(model.weights).containsExactly(-1, -2, -3, -4);
  }

  @Test
  void ranksWithDifferentHyperparametersFailAtOnce() {
    LocalGroup.run(
        2,
        world -> {
          FourWeights own = new FourWeights();
          own.rate = 1 + world.rank();
          return assertThatThrownBy(() -> ReplicaDriver.open(world, own, NONE))
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll("the rate 1.0", "the rate 2.0");
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "local"})
  void aClosedReplicaHasReleasedItsModelOnceAndRefusesBatches(String spec) {
    LocalGroup.run(
        1,
        world -> {
          ReplicaDriver replica = ReplicaDriver.open(world, model, ReplicaOptions.of(spec));
          replica.close();
          replica.close();
          return assertThatThrownBy(() -> replica.onBatch(1)).hasMessage("the replica is closed");
        });

    assertThat(model.releases).isOne();
  }
}
