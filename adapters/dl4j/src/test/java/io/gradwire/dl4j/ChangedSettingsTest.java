package io.gradwire.dl4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.compress.CheckpointException;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.deeplearning4j.nn.conf.dropout.Dropout;
import org.deeplearning4j.nn.conf.layers.BaseLayer;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.learning.config.Sgd;
import org.nd4j.linalg.learning.regularization.L2Regularization;
import org.nd4j.linalg.schedule.ISchedule;
import org.nd4j.linalg.schedule.ScheduleType;
import org.nd4j.linalg.schedule.StepSchedule;

/**
 * Hyperparameters that change during training reach joiners and checkpoints together with the
 * model's state.
 */
@Tag("slow")
class ChangedSettingsTest {

  @TempDir Path folder;

  /** A learning rate that the program lowers manually. It cannot be deserialized from JSON. */
  static final class ManualRate implements ISchedule {
    double rate;

    ManualRate(double rate) {
      this.rate = rate;
    }

    @Override
    public double valueAt(int iteration, int epoch) {
      return rate;
    }

    @Override
    public ISchedule clone() {
      return this;
    }
  }

  /** Counts how often each worker's thread serializes it to JSON. */
  public static final class CountingSchedule implements ISchedule {
    private static final ThreadLocal<AtomicLong> SERIALIZATIONS =
        ThreadLocal.withInitial(AtomicLong::new);
    private double rate = 0.1;

    public double getRate() {
      SERIALIZATIONS.get().incrementAndGet();
      return rate;
    }

    @Override
    public double valueAt(int iteration, int epoch) {
      return rate;
    }

    @Override
    public ISchedule clone() {
      return this;
    }
  }

  private static MultiLayerNetwork network(String spec) {
    return Dl4jTestModels.mlp(
        Dl4jTestModels.config(spec.startsWith("dgc") ? new Nesterovs(0.05, 0.9) : new Adam(0.05)));
  }

  private static BaseLayer config(MultiLayerNetwork net, int layer) {
    return (BaseLayer) net.getLayer(layer).getConfig();
  }

  private static void epoch(MultiLayerNetwork net, Communicator world) {
    net.fit(Dl4jTestModels.iterator(Dl4jTestModels.batches(world.rank(), 8, 8)));
  }

  private static List<Object> finalState(MultiLayerNetwork net) {
    return List.of(
        config(net, 0).getIUpdater(),
        config(net, 1).getIUpdater(),
        config(net, 1).getRegularization(),
        Arrays.hashCode(Dl4jTestModels.weights(net)));
  }

  /**
   * Rank 1 stops after an epoch, and rejoins. One layer's rate is lowered in every epoch, including
   * while rank 1 catches up, and each new rate depends on the previous one.
   */
  private static List<Object> churn(
      Communicator world, String spec, boolean late, AtomicLong lastEpoch, Runnable stop) {
    MultiLayerNetwork net = network(spec);
    try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
      while (replica.epoch() < lastEpoch.get()) {
        epoch(net, world);
        net.setLearningRate(0, 0.99 * net.getLearningRate(0));
        if (late) {
          lastEpoch.compareAndSet(Long.MAX_VALUE, replica.epoch() + 2);
        } else if (replica.epoch() == 1) {
          net.setLearningRate(1, new StepSchedule(ScheduleType.EPOCH, 0.001, 0.9, 5));
          config(net, 1).setRegularization(new ArrayList<>(List.of(new L2Regularization(0.01))));
          if (world.rank() == 1) {
            stop.run();
            return List.of();
          }
        }
      }
      return finalState(net);
    } catch (RuntimeException e) {
      lastEpoch.set(0);
      throw e;
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"local", "none", "dgc:density=0.2"})
  void aJoinerTrainsWithTheMembersSettings(String spec) throws Exception {
    AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);
    try (ElasticGroup group = new ElasticGroup(2, 1, Map.of("GRADWIRE_LINK", "1mbit,2ms"))) {
      List<List<Object>> ends =
          group.run(
              world -> {
                List<Object> finalState =
                    churn(world, spec, false, lastEpoch, () -> group.kill(world));
                return finalState.isEmpty()
                    ? group.start(1, late -> churn(late, spec, true, lastEpoch, () -> {})).get()
                    : finalState;
              });
      assertThat(ends.get(1)).isEqualTo(ends.get(0));
    }
  }

  @Test
  void aJoinerThroughServersTrainsWithTheMembersSettings() {
    AtomicLong lastEpoch = new AtomicLong(Long.MAX_VALUE);
    try (LoopbackServers servers = new LoopbackServers(1, "sync")) {
      List<List<Object>> ends =
          LocalGroup.onThreads(
              2,
              rank -> {
                List<Object> finalState =
                    servers.work(
                        rank, 2, 1, world -> churn(world, "topk", false, lastEpoch, () -> {}));
                return finalState.isEmpty()
                    ? servers.work(1, 2, 1, late -> churn(late, "topk", true, lastEpoch, () -> {}))
                    : finalState;
              });
      assertThat(ends.get(1)).isEqualTo(ends.get(0));
    }
  }

  /** A new rate for one layer splits Adam's state into two blocks, and so reorders it. */
  private static List<List<Object>> epochs(String spec, int until, Path folder) {
    return LocalGroup.run(
        2,
        world -> {
          MultiLayerNetwork net = network(spec);
          boolean sharded = spec.equals("sharded");
          ReplicaOptions options = sharded ? ReplicaOptions.ofSharded() : ReplicaOptions.of(spec);
          try (Replica replica = GradwireDl4j.attach(net, world, options)) {
            replica.resume(folder);
            while (replica.epoch() < until) {
              epoch(net, world);
              if (replica.epoch() == 1 && sharded) {
                config(net, 1).getIUpdater().setLrAndSchedule(0.001, null);
              } else if (replica.epoch() == 1) {
                net.setLearningRate(1, 0.001);
              }
              replica.save(folder);
            }
          }
          return finalState(net);
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"local", "none", "dgc:density=0.2", "sharded"})
  void aRunResumedAfterARateChangeHasTheBitsOfAnUninterruptedOne(String spec) {
    epochs(spec, 2, folder.resolve("stopped"));
    assertThat(epochs(spec, 3, folder.resolve("stopped")))
        .isEqualTo(epochs(spec, 3, folder.resolve("straight")));
  }

  @Test
  void aCheckpointHoldsWhatChangedAndLeavesTheRestToTheProgram() {
    LocalGroup.run(
        1,
        world -> {
          ComputationGraph saved = Dl4jTestModels.graph(Dl4jTestModels.config(new Adam(0.1)));
          try (Replica replica = GradwireDl4j.attach(saved, world, "none")) {
            saved.fit(Dl4jTestModels.batch(0, 4));
            saved.setLearningRate("out", 0.001);
            saved.getLayer("out").conf().getLayer().setIDropout(new Dropout(0.75));
            replica.save(folder);
            saved.setLearningRate(0.5);
            replica.restore(folder);
            assertThat(saved.getLearningRate("hidden")).isEqualTo(0.5);
            assertThat(saved.getLearningRate("out")).isEqualTo(0.001);
          }
          ComputationGraph resumed = Dl4jTestModels.graph(Dl4jTestModels.config(new Adam(0.02)));
          try (Replica replica = GradwireDl4j.attach(resumed, world, "none")) {
            replica.restore(folder);
          }
          assertThat(resumed.getLayer("out").conf().getLayer().getIDropout())
              .isEqualTo(new Dropout(0.75));
          assertThat(resumed.getLearningRate("hidden")).isEqualTo(0.02);
          return assertThat(resumed.getLearningRate("out")).isEqualTo(0.001);
        });
  }

  /**
   * A new rate for one layer reorders Adam's state, so the state must be read in its saved order.
   */
  @ParameterizedTest
  @ValueSource(strings = {"local", "none"})
  void aRateThatIsSetBeforeResumeActsLikeOneThatIsSetAfterIt(String spec) {
    LocalGroup.run(
        1,
        world -> {
          MultiLayerNetwork saved = network(spec);
          try (Replica replica = GradwireDl4j.attach(saved, world, spec)) {
            epoch(saved, world);
            replica.save(folder);
            saved.setLearningRate(1, 0.001);
            epoch(saved, world);
          }
          MultiLayerNetwork resumed = network(spec);
          try (Replica replica = GradwireDl4j.attach(resumed, world, spec)) {
            resumed.setLearningRate(1, 0.001);
            replica.restore(folder);
            assertThat(resumed.getLearningRate(1)).isEqualTo(0.001);
            epoch(resumed, world);
          }
          return assertThat(finalState(resumed)).isEqualTo(finalState(saved));
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "local:every=1"})
  void anElasticJobSerializesItsSettingsOnlyWhenTheyChange(String spec) throws Exception {
    LocalGroup.Work<Object> work =
        world -> {
          CountingSchedule schedule = new CountingSchedule();
          MultiLayerNetwork net =
              Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(schedule)).dropOut(0.9).l2(0.01));
          try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
            epoch(net, world);
            epoch(net, world);
            long before = CountingSchedule.SERIALIZATIONS.get().get();
            epoch(net, world);
            assertThat(CountingSchedule.SERIALIZATIONS.get()).hasValue(before);
            schedule.rate = 0.01;
            epoch(net, world);
            assertThat(CountingSchedule.SERIALIZATIONS.get()).hasValueGreaterThan(before);
            return replica.step();
          }
        };
    if (spec.equals("none")) {
      try (LoopbackServers servers = new LoopbackServers(1, "sync")) {
        LocalGroup.onThreads(2, rank -> servers.work(rank, 2, 1, work));
      }
    } else {
      try (ElasticGroup group = new ElasticGroup(2, 1)) {
        group.run(work);
      }
    }
  }

  @Test
  void aUsersScheduleIsRestoredInPlaceOrElseRefused() {
    LocalGroup.run(
        1,
        world -> {
          ManualRate cut = new ManualRate(0.1);
          MultiLayerNetwork saved = Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(cut)));
          try (Replica replica = GradwireDl4j.attach(saved, world, "none")) {
            saved.fit(Dl4jTestModels.batch(0, 4));
            cut.rate = 0.001;
            replica.save(folder);
          }
          ManualRate fresh = new ManualRate(0.1);
          try (Replica replica =
              GradwireDl4j.attach(
                  Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(fresh))), world, "none")) {
            replica.restore(folder);
          }
          assertThat(fresh.rate).isEqualTo(0.001);
          try (Replica replica =
              GradwireDl4j.attach(
                  Dl4jTestModels.mlp(Dl4jTestModels.config(new Sgd(0.1))), world, "none")) {
            return assertThatThrownBy(() -> replica.restore(folder))
                .isInstanceOf(CheckpointException.class)
                .hasMessageContainingAll("rate was changed to 0.001", "before you resume");
          }
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"local", "none"})
  void allStartWithTheSettingsOfALeaderThatHasTrained(String spec) {
    List<List<Object>> ends =
        LocalGroup.run(
            2,
            world -> {
              MultiLayerNetwork net = network(spec);
              if (world.rank() == 0) {
                epoch(net, world);
                net.setLearningRate(1, 0.001);
              }
              try (Replica replica = GradwireDl4j.attach(net, world, spec)) {
                epoch(net, world);
              }
              assertThat(net.getLearningRate(1)).isEqualTo(0.001);
              return finalState(net);
            });
    assertThat(ends.get(1)).isEqualTo(ends.get(0));
  }
}
