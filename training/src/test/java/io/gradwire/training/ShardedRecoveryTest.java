package io.gradwire.training;

import static io.gradwire.training.ShardedParametersTest.EXACT;
import static io.gradwire.training.ShardedParametersTest.exact;
import static io.gradwire.training.ShardedParametersTest.gathered;
import static io.gradwire.training.ShardedParametersTest.open;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.GroupLostException;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ShardedParameters.Pass;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests sharded parameters in an elastic group that loses workers. */
class ShardedRecoveryTest {
  private static final ShardingOptions MOMENTUM = EXACT.stateTensors(1);

  /** Every rank has the same gradient, so the result does not depend on the number of workers. */
  private static void step(ShardedParameters model, boolean async) {
    gathered(model, "W", Pass.FORWARD);
    float[] gradient = gathered(model, "W", Pass.BACKWARD);
    for (int i = 0; i < gradient.length; i++) {
      gradient[i] = 0.1f * gradient[i] + 0.01f * model.step();
    }
    if (async) {
      model.reduceAsync("W", Tensor.wrap(gradient), 1);
    } else {
      model.reduce("W", Tensor.wrap(gradient), 1);
    }
    model.update(ShardedParametersTest::descend);
  }

  private static void stepUntil(ShardedParameters model, long step) {
    while (model.step() < step) {
      step(model, false);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void theOthersGoOnFromTheLastCheckpointAfterEachLoss(boolean async, @TempDir Path folder)
      throws Exception {
    float[] undisturbed =
        LocalGroup.run(
                1,
                world -> {
                  try (ShardedParameters model = open(world, MOMENTUM)) {
                    stepUntil(model, 9);
                    return exact(model);
                  }
                })
            .get(0);
    Map<Integer, Long> deaths = Map.of(0, 5L, 2, 7L);
    try (ElasticGroup group = new ElasticGroup(4, 2)) {
      List<Future<List<Long>>> ranks =
          IntStream.range(0, 4)
              .mapToObj(
                  rank ->
                      group.start(
                          rank,
                          Map.of("GRADWIRE_SITE", "site" + rank / 2),
                          world -> {
                            List<Long> steps = new ArrayList<>();
                            try (ShardedParameters model = open(world, MOMENTUM)) {
                              while (model.step() < 9) {
                                steps.add(model.step());
                                if (deaths.getOrDefault(rank, -1L) == model.step()) {
                                  return dieAfterForward(group, world, model, steps);
                                }
                                step(model, async);
                                if (model.step() % 3 == 0) {
                                  model.save(folder);
                                }
                              }
                              assertThat(exact(model)).containsExactly(undisturbed, within(1e-5f));
                            }
                            return steps;
                          }))
              .toList();
      for (int survivor : List.of(1, 3)) {
        assertThat(ranks.get(survivor).get())
            .containsExactly(0L, 1L, 2L, 3L, 4L, 5L, 3L, 4L, 5L, 6L, 7L, 6L, 7L, 8L);
      }
    }
  }

  /** The other worker of its site finds the loss first, in the backward gather. */
  private static <T> T dieAfterForward(
      ElasticGroup group, Communicator world, ShardedParameters model, T result) {
    gathered(model, "W", Pass.FORWARD);
    group.kill(world);
    return result;
  }

  @Test
  void aLossAfterTheLastStepIsNotPassedOffAsTheResult(@TempDir Path folder) throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      group.run(
          world -> {
            ShardedParameters model = open(world, MOMENTUM);
            stepUntil(model, 1);
            model.save(folder);
            stepUntil(model, 3);
            world.barrier();
            if (world.rank() == 2) {
              group.kill(world);
              model.close();
              return null;
            }
            model.save(folder);
            return assertThatThrownBy(model::close)
                .isInstanceOf(GroupLostException.class)
                .hasMessageContainingAll("from step 3", "closed at step 1", "run the job again");
          });
    }
  }

  @Test
  void withAFolderOnEachMachineTheErrorAsksForASharedOne(@TempDir Path root) throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      group.run(
          world -> {
            try (ShardedParameters model = open(world, MOMENTUM)) {
              model.save(root.resolve("machine" + world.rank()));
              world.barrier();
              if (world.rank() == 2) {
                group.kill(world);
                return null;
              }
              assertThatThrownBy(() -> stepUntil(model, 1))
                  .isInstanceOf(GroupLostException.class)
                  .hasMessageContainingAll("without ranks [2]", "a folder that all workers share");
              return assertThatThrownBy(() -> exact(model)).isInstanceOf(GroupLostException.class);
            }
          });
    }
  }
}
