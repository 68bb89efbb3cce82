package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Asynchronous calls, and sends and receives that run concurrently with rounds. */
class AsynchronousTest {
  /** Larger than the transport's window and a transfer queue's window together. */
  private static final int LARGE = 9_000_000;

  private static float[] filled(int length, float value) {
    float[] values = new float[length];
    Arrays.fill(values, value);
    return values;
  }

  /** Sending the whole tensor would take over half a minute. */
  @Test
  void smallRoundsDoNotWaitForALargeSend() {
    LocalGroup.run(
        2,
        Map.of("GRADWIRE_LINK", "8mbit"),
        world -> {
          Tensor large = Tensor.wrap(new float[LARGE]);
          CompletableFuture<Void> transfer =
              world.rank() == 0 ? world.sendAsync(large, 1) : world.receiveAsync(large, 0);
          for (int i = 0; i < 3; i++) {
            world.allReduce(Tensor.wrap(new float[1]), ReduceOp.SUM);
            assertThat(i == 2 || !transfer.isDone()).as("round %d came first", i).isTrue();
          }
          return null;
        });
  }

  @Test
  void callsRunInTheOrderInWhichTheyWereMade() {
    LocalGroup.run(
        3,
        world -> {
          float[] value = {1};
          float[] gathered = new float[3];
          GradientReducer reducer = world.reducer("m", Layout.flat(1), Compression.parse("none"));
          List<CompletableFuture<Round>> futures =
              List.of(
                  world.allReduceAsync(Tensor.wrap(value), ReduceOp.SUM),
                  reducer.reduceAsync(Tensor.wrap(value), 1),
                  world.broadcastAsync(Tensor.wrap(value), 2),
                  world.allGatherAsync(Tensor.wrap(value), Tensor.wrap(gathered).split(3)),
                  world.reduceScatterAsync(
                      Tensor.wrap(gathered).split(3), Tensor.wrap(value), ReduceOp.SUM),
                  world.allToAllAsync(
                      Collections.nCopies(3, Tensor.wrap(value)), Tensor.wrap(gathered).split(3)));
          assertThat(world.allReduce(Tensor.wrap(gathered), ReduceOp.SUM).number()).isEqualTo(6);
          assertThat(gathered).containsOnly(27);
          return assertThat(futures)
              .map(future -> future.join().number())
              .containsExactly(0L, 1L, 2L, 3L, 4L, 5L);
        });
  }

  @Test
  void aCallReturnsBeforeThePeersHaveMadeItAndWhatFollowsItMayMakeAnother() {
    CountDownLatch returned = new CountDownLatch(1);
    LocalGroup.run(
        2,
        world -> {
          if (world.rank() == 1) {
            returned.await();
          }
          Tensor value = Tensor.wrap(new float[] {1});
          CompletableFuture<Round> second =
              world
                  .allReduceAsync(value, ReduceOp.SUM)
                  .thenApply(first -> world.allReduceAsync(value, ReduceOp.SUM).join());
          returned.countDown();
          return assertThat(second.join().number()).isEqualTo(1);
        });
  }

  @Test
  void aRingOfLargeTensorsPassesWhileARoundRuns() {
    LocalGroup.run(
        2,
        world -> {
          float[] got = new float[LARGE];
          CompletableFuture<Void> arrival = world.receiveAsync(Tensor.wrap(got), 1 - world.rank());
          CompletableFuture<Round> sum =
              world.allReduceAsync(Tensor.wrap(new float[1000]), ReduceOp.SUM);
          world.send(Tensor.wrap(filled(LARGE, world.rank() + 1)), 1 - world.rank());
          CompletableFuture.allOf(arrival, sum).join();
          return assertThat(Arrays.equals(got, filled(LARGE, 2 - world.rank()))).isTrue();
        });
  }

  @Test
  void sixteenMebibytesCanBeSentAheadOfTheReceiveInEveryStep() {
    LocalGroup.run(
        2,
        world -> {
          for (int length : new int[] {700_000, 4 << 20, 4 << 20, 4 << 20}) {
            float[] values = filled(length, world.rank());
            world.send(Tensor.wrap(values), 1 - world.rank());
            world.receive(Tensor.wrap(values), 1 - world.rank());
            assertThat(values[length - 1]).isEqualTo(1 - world.rank());
          }
          return 0;
        });
  }

  @Test
  void aLargeRoundDoesNotHoldUpASendBeforeIt() {
    LocalGroup.run(
        2,
        world -> {
          float[] sent = filled(LARGE, 1 - world.rank());
          float[] summed = filled(LARGE, 1);
          if (world.rank() == 0) {
            CompletableFuture<Void> send = world.sendAsync(Tensor.wrap(sent), 1);
            world.allReduce(Tensor.wrap(summed), ReduceOp.SUM);
            send.join();
          } else {
            world.receive(Tensor.wrap(sent), 0);
            world.allReduce(Tensor.wrap(summed), ReduceOp.SUM);
          }
          return assertThat(new float[] {sent[LARGE - 1], summed[LARGE - 1]}).containsExactly(1, 2);
        });
  }

  @ParameterizedTest
  @ValueSource(ints = {2, 3})
  void whatARankSentBeforeItClosedArrivesInOrder(int minMembers) {
    CountDownLatch closed = new CountDownLatch(1);
    LocalGroup.run(
        3,
        Map.of("GRADWIRE_MIN_MEMBERS", "" + minMembers),
        world -> {
          world.barrier();
          for (int i = 0; i < 50 && world.rank() == 2; i++) {
            world.send(Tensor.wrap(filled(i, i)), 1);
          }
          if (world.rank() == 2) {
            world.close();
            closed.countDown();
          }
          closed.await();
          for (int i = 0; i < 50 && world.rank() == 1; i++) {
            float[] got = new float[i];
            world.receive(Tensor.wrap(got), 2);
            assertThat(got).isEqualTo(filled(i, i));
          }
          return 0;
        });
  }

  @Test
  void aReceiveOfAnotherLengthNamesBothSides() {
    LocalGroup.run(
        2,
        world -> {
          if (world.rank() == 0) {
            world.send(Tensor.wrap(new float[5]), 1);
          }
          return assertThatThrownBy(
                  () -> world.receive(Tensor.wrap(new float[6]), 1 - world.rank()))
              .isInstanceOf(world.rank() == 1 ? MismatchException.class : GroupLostException.class)
              .hasMessageContainingAll("sends 5 FLOAT32", "expects 6 FLOAT32");
        });
  }

  @Test
  void aReceiveThatNobodySendsToEndsByTheCallTimeout() {
    CountDownLatch failed = new CountDownLatch(1);
    LocalGroup.run(
        2,
        Map.of("GRADWIRE_CALL_TIMEOUT", "300ms", "GRADWIRE_JOIN_TIMEOUT", "1m"),
        world -> {
          if (world.rank() == 0) {
            assertThatThrownBy(() -> world.receive(Tensor.wrap(new float[1]), 1))
                .isInstanceOf(GroupLostException.class)
                .hasMessageContainingAll("receive from rank 1", "300ms");
            failed.countDown();
          }
          failed.await();
          return 0;
        });
  }

  @Test
  void closingFailsEveryUnfinishedCall() {
    CountDownLatch closed = new CountDownLatch(1);
    LocalGroup.run(
        2,
        world -> {
          if (world.rank() == 1) {
            Tensor value = Tensor.wrap(new float[1]);
            List<CompletableFuture<?>> futures =
                List.of(
                    world.receiveAsync(value, 0),
                    world.allReduceAsync(value, ReduceOp.SUM),
                    world.allReduceAsync(value, ReduceOp.SUM));
            world.close();
            closed.countDown();
            futures.forEach(
                future ->
                    assertThatThrownBy(future::join).hasCauseInstanceOf(RuntimeException.class));
            assertThatIllegalStateException().isThrownBy(() -> world.sendAsync(value, 0));
          }
          closed.await();
          return 0;
        });
  }

  @Test
  void survivorsGoOnWhenTheOtherEndOfATransferDies() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2)) {
      group.run(
          world -> {
            world.barrier();
            if (world.rank() == 2) {
              world.receive(Tensor.wrap(new float[1]), 0);
              world.receive(Tensor.wrap(new float[1]), 1);
              group.kill(world);
              return 0;
            }
            CompletableFuture<Void> never = world.receiveAsync(Tensor.wrap(new float[1]), 2);
            world.send(Tensor.wrap(new float[1]), 2);
            assertThatThrownBy(never::join)
                .hasCauseInstanceOf(IllegalStateException.class)
                .hasMessageContaining("rank 2");
            float[] gathered = filled(3, Float.NaN);
            Round round =
                world.allGather(
                    Tensor.wrap(new float[] {world.rank() + 1}), Tensor.wrap(gathered).split(3));
            assertThat(gathered).containsExactly(1, 2, 0);
            return assertThat(round.contributors()).containsExactly(0, 1);
          });
    }
  }
}
