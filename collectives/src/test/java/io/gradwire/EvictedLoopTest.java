package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Runs the two loops of docs/elastic.md, and has a worker evicted at each of their calls. */
@Tag("slow")
class EvictedLoopTest {
  /** The rank that is never evicted. It reports the evictions, and ends the loop. */
  private static final int WITNESS = 1;

  private record Eviction(int rank, String call, CountDownLatch begun, CountDownLatch seen) {}

  private final ElasticGroup group = new ElasticGroup(3, 1, Map.of("GRADWIRE_PEER_TIMEOUT", "2s"));
  private final Queue<Eviction> evictions = new ConcurrentLinkedQueue<>();
  private final AtomicInteger lostRoots = new AtomicInteger();

  @AfterEach
  void closeGroup() throws InterruptedException {
    group.close();
  }

  private void plan(int rank, String call) {
    evictions.add(new Eviction(rank, call, new CountDownLatch(1), new CountDownLatch(1)));
  }

  /**
   * Cuts the worker off until it has been evicted, if the next planned eviction is at this call.
   */
  private void before(Communicator world, String call) throws InterruptedException {
    Eviction next = evictions.peek();
    if (next == null || world.view().isJoining()) {
      return;
    }
    if (next.rank == world.rank() && next.call.equals(call)) {
      group.setDisconnected(world, true);
      next.begun.countDown();
      assertThat(next.seen.await(1, TimeUnit.MINUTES)).isTrue();
      evictions.remove();
      group.setDisconnected(world, false);
    } else if (world.rank() == WITNESS
        && next.begun.getCount() == 0
        && !world.view().members().contains(next.rank)) {
      next.seen.countDown();
    }
  }

  /** Returns 1 on the witness once every evicted worker is back, and otherwise 0. */
  private float endVote(Communicator world) {
    boolean allBack = evictions.isEmpty() && world.view().members().size() == world.size();
    return world.rank() == WITNESS && allBack ? 1 : 0;
  }

  private void sendToJoiners(Communicator world, Round round, Tensor state)
      throws InterruptedException {
    if (!round.joined().isEmpty()) {
      before(world, "broadcast");
    }
    boolean hadRoot = world.view().members().contains(0) && !round.joined().contains(0);
    world.broadcastToJoiners(round, state);
    if (hadRoot && !world.view().members().contains(0)) {
      lostRoots.incrementAndGet();
    }
  }

  private void assertSameStateEverywhere(List<float[]> states) {
    assertThat(evictions).isEmpty();
    assertThat(lostRoots).as("survivors whose broadcast lost its root").hasValue(2);
    assertThat(states.get(WITNESS)[0]).isGreaterThan(3);
    assertThat(states).allSatisfy(state -> assertThat(state).containsExactly(states.get(WITNESS)));
  }

  @Test
  void theLoopWithAReducerSurvives() {
    plan(2, "reduce");
    plan(2, "broadcast");
    plan(0, "broadcast");
    assertSameStateEverywhere(
        group.run(
            world -> {
              GradientReducer reducer =
                  world.reducer("model", Layout.flat(2), Compression.parse("none"));
              float[] weights = new float[2];
              while (weights[1] == 0) {
                before(world, "reduce");
                float[] gradient = {1 + world.rank(), endVote(world)};
                Round round = reducer.reduce(Tensor.wrap(gradient));
                try {
                  sendToJoiners(world, round, Tensor.wrap(weights));
                } catch (NotJoinedException evicted) {
                  continue;
                }
                weights[0] += gradient[0];
                weights[1] += gradient[1];
              }
              return weights;
            }));
  }

  @Test
  void theLoopWithJoinPointsSurvives() {
    plan(2, "barrier");
    plan(2, "broadcast");
    plan(0, "broadcast");
    plan(2, "allReduce");
    plan(2, "joinPoint");
    assertSameStateEverywhere(
        group.run(
            world -> {
              try {
                before(world, "barrier");
                world.barrier();
              } catch (NotJoinedException joining) {
                // A joiner leaves out the calls before the first step.
              }
              float[] state = new float[2];
              while (state[1] == 0) {
                before(world, "joinPoint");
                Round round = world.joinPoint();
                try {
                  sendToJoiners(world, round, Tensor.wrap(state));
                  before(world, "allReduce");
                  float[] values = {1, endVote(world)};
                  world.allReduce(Tensor.wrap(values), ReduceOp.SUM);
                  state[0] += values[0];
                  state[1] += values[1];
                } catch (NotJoinedException evicted) {
                  // The next joinPoint() rejoins the group.
                }
              }
              return state;
            }));
  }
}
