package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** A training loop around a plain reducer, in which rank 0 misses rounds and rejoins. */
class StaleWeightsTest {
  private static final int LENGTH = 8;
  private static final List<Integer> ALL = List.of(0, 1, 2);

  /** One worker's loop. */
  private static final class TrainingLoop {
    final Communicator world;
    final GradientReducer reducer;
    final float[] weights = new float[LENGTH];

    TrainingLoop(Communicator world) {
      this.world = world;
      reducer = world.reducer("model", Layout.flat(LENGTH), Compression.parse("none"));
    }

    Round step(double examples) {
      float[] gradient = new float[LENGTH];
      Arrays.fill(gradient, -1);
      Round round = reducer.reduce(Tensor.wrap(gradient), examples);
      for (int i = 0; i < LENGTH; i++) {
        weights[i] -= gradient[i];
      }
      return round;
    }
  }

  private interface AfterRejoin<T> {
    T run(TrainingLoop loop);
  }

  /**
   * Runs the loop up to the round in which rank 0 rejoins, and then the given action on every rank.
   */
  private static <T> List<T> afterRejoining(boolean restarted, AfterRejoin<T> afterRejoin)
      throws Exception {
    Map<String, String> timeout = Map.of("GRADWIRE_PEER_TIMEOUT", restarted ? "1h" : "2s");
    CountDownLatch missed = new CountDownLatch(4);
    try (ElasticGroup group = new ElasticGroup(3, 2, timeout)) {
      return group.run(
          world -> {
            TrainingLoop loop = new TrainingLoop(world);
            loop.step(1);
            world.barrier();
            if (world.rank() == 0 && restarted) {
              world.close();
              return group
                  .start(0, late -> afterRejoin.run(rejoin(new TrainingLoop(late), missed)))
                  .get();
            } else if (world.rank() == 0) {
              group.setDisconnected(world, true);
              assertThat(missed.await(1, TimeUnit.MINUTES)).isTrue();
              group.setDisconnected(world, false);
            }
            return afterRejoin.run(rejoin(loop, missed));
          });
    }
  }

  private static TrainingLoop rejoin(TrainingLoop loop, CountDownLatch missed) {
    Round round;
    do {
      round = loop.step(1);
      missed.countDown();
    } while (round.joined().isEmpty());
    assertThat(round.leftOut()).isEqualTo(Map.of(0, Round.Reason.STALE));
    return loop;
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aWorkerThatIsNotSentTheWeightsFailsAloneAndNeverContributes(boolean restarted)
      throws Exception {
    afterRejoining(
        restarted,
        loop -> {
          loop.world.broadcast(Tensor.wrap(new float[1]), 1);
          return loop.world.rank() == 0
              ? assertThatThrownBy(() -> loop.step(1))
                  .isInstanceOf(MismatchException.class)
                  .hasMessageContainingAll("\"model\"", "out of date", "broadcast the weights")
              : assertThat(loop.step(1).contributors()).containsExactly(1, 2);
        });
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aWorkerThatIsBroadcastTheWeightsContributesAgain(boolean restarted) throws Exception {
    List<float[]> weights =
        afterRejoining(
            restarted,
            loop -> {
              Tensor.wrap(loop.weights).split(2).forEach(part -> loop.world.broadcast(part, 1));
              assertThat(loop.step(1).contributors()).isEqualTo(ALL);
              assertThat(loop.world.view().isLeader()).isEqualTo(loop.world.rank() == 1);
              loop.reducer.close();
              return loop.weights;
            });

    assertThat(weights).allSatisfy(each -> assertThat(each).isEqualTo(weights.get(1)));
  }

  /** Both reducers list the joiner, and then tensors of these lengths are broadcast. */
  @ParameterizedTest
  @CsvSource({"64, small", "60 4, small", "8, large", "64 8,", "8 64,", "72,", "4 4 60 4,"})
  void aBroadcastCountsForOnlyOneOfTwoReducers(String lengths, String stale) throws Exception {
    Map<String, Integer> sizes = Map.of("large", 64, "small", 8);
    List<String> order =
        "large".equals(stale) ? List.of("small", "large") : List.of("large", "small");
    LocalGroup.Work<Boolean> program =
        world -> {
          Map<String, GradientReducer> reducers = new HashMap<>();
          sizes.forEach(
              (name, size) ->
                  reducers.put(
                      name, world.reducer(name, Layout.flat(size), Compression.parse("none"))));
          Function<String, Round> step =
              name -> reducers.get(name).reduce(Tensor.wrap(new float[sizes.get(name)]));
          boolean joined;
          do {
            joined = !step.apply("large").joined().isEmpty();
            step.apply("small");
          } while (!joined);
          for (String length : lengths.split(" ", -1)) {
            world.broadcast(Tensor.wrap(new float[Integer.parseInt(length)]), 0);
          }
          for (String name : order) {
            if (!name.equals(stale)) {
              assertThat(step.apply(name).contributors()).containsExactly(0, 1);
            } else if (world.rank() == 0) {
              assertThat(step.apply(name).contributors()).containsExactly(0);
            } else {
              assertThatThrownBy(() -> step.apply(name))
                  .isInstanceOf(MismatchException.class)
                  .hasMessageContaining('"' + name + '"');
            }
          }
          return true;
        };
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      group.run(
          world -> {
            if (world.rank() == 0) {
              return program.run(world);
            }
            world.close();
            return group.start(1, program).get();
          });
    }
  }

  @Test
  void staleWeightsAreNeverBroadcastOverTheGroups() throws Exception {
    afterRejoining(
        true,
        loop -> {
          float[] before = loop.weights.clone();
          assertThatThrownBy(() -> loop.world.broadcast(Tensor.wrap(loop.weights), 0))
              .isInstanceOf(IllegalStateException.class)
              .hasMessageContainingAll("rank 0, has missed rounds", "one of [1, 2]");
          return assertThat(loop.weights).isEqualTo(before);
        });
  }

  @Test
  void aWorkerThatEndsWithStaleWeightsIsToldWhenItCloses() throws Exception {
    afterRejoining(
        true,
        loop -> {
          assertThat(loop.step(0).contributors()).isEmpty();
          if (loop.world.rank() == 0) {
            assertThatThrownBy(loop.reducer::close).hasMessageContaining("out of date");
          } else {
            loop.reducer.close();
          }
          return true;
        });
  }
}
