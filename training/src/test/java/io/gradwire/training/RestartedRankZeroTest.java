package io.gradwire.training;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.gradwire.Communicator;
import io.gradwire.ElasticGroup;
import io.gradwire.LocalGroup;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.io.IOException;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** A group that rank 1 leads, since rank 0 has been restarted. */
class RestartedRankZeroTest {
  private static final int LENGTH = 6000;

  private static LocalUpdates open(Communicator world, float[] x) {
    return LocalUpdates.open(
        world, "model", Layout.flat(x.length), Tensor.wrap(x), Compression.parse("local:every=10"));
  }

  /** Runs the work on both ranks, once rank 0 is a member again. */
  private static <T> List<T> afterRestart(LocalGroup.Work<T> work) throws Exception {
    LocalGroup.Work<T> program =
        world -> {
          do {
            world.joinPoint();
          } while (world.view().members().size() < 2);
          return work.run(world);
        };
    try (ElasticGroup group = new ElasticGroup(2, 1)) {
      return group.run(
          world -> {
            if (world.rank() == 1) {
              return program.run(world);
            }
            world.close();
            return group.start(0, program).get();
          });
    }
  }

  @Test
  void aModelThatIsAttachedLaterStartsFromTheLeadersWeights() throws Exception {
    List<Float> starts =
        afterRestart(
            world -> {
              float[] x = {10 + world.rank()};
              open(world, x).close();
              return x[0];
            });

    assertThat(starts).containsExactly(11f, 11f);
  }

  @Test
  void theRestartedWorkerTrainsOnAndLeadsAfterTheLeaderThrows() throws Exception {
    List<Boolean> exports =
        afterRestart(
            world -> {
              float[] x = new float[LENGTH];
              try (world;
                  LocalUpdates local = open(world, x)) {
                for (int step = 0; step < 5; step++) {
                  local.step();
                  local.finish();
                  if (world.view().isLeader() && step == 1) {
                    throw new IOException("the evaluation failed");
                  }
                }
                return world.view().isLeader();
              } catch (IOException expected) {
                return false;
              }
            });

    assertThat(exports).containsExactly(true, false);
  }

  private static float[] learned(int rank) {
    float[] x = new float[LENGTH];
    IntStream.range(0, LENGTH).forEach(i -> x[i] = i % 6 == rank ? -1 : 1);
    return x;
  }

  @Test
  void aFlushThatKeepsOneWorkersWeightsKeepsTheLeaders() throws Exception {
    List<float[]> ends =
        afterRestart(
            world -> {
              float[] x = new float[LENGTH];
              try (LocalUpdates local = open(world, x)) {
                System.arraycopy(learned(world.rank()), 0, x, 0, LENGTH);
                local.step();
                local.finish();
              }
              return x;
            });

    assertThat(ends).allSatisfy(x -> assertThat(x).containsExactly(learned(1), within(1e-6f)));
  }
}
