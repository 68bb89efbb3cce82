package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.compress.Tensor;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Sends from rank 0 to rank 1 in a group that workers join. No wait may end by a timeout. */
class ElasticSendReceiveTest {
  private static final String RIGHT = "off by 0";
  private static final String NOT_SENT = "not sent";
  private static final String OUT_OF_STEP = "out of step";
  private static final String GONE = "gone";
  private static final int STEPS = 3;
  private static final Map<String, String> PATIENT = Map.of("GRADWIRE_PEER_TIMEOUT", "1h");

  /** One worker's loop, in which every tensor holds the number of its step. */
  private static final class Loop {
    final Communicator world;

    /** For each receive, by how many steps its tensor was off, or why it failed. */
    final List<String> outcomes = new ArrayList<>();

    int step;
    boolean someoneJoined;

    Loop(Communicator world) {
      this.world = world;
    }

    /** Lets a worker join, and tells it the step. */
    void joinPoint() {
      someoneJoined = !world.joinPoint().joined().isEmpty();
      if (someoneJoined) {
        float[] latest = {step};
        world.allReduce(Tensor.wrap(latest), ReduceOp.MAX);
        step = (int) latest[0];
        outcomes.clear();
      }
    }

    void send() {
      if (world.rank() == 0) {
        outcome(world.sendAsync(Tensor.wrap(new float[] {step}), 1), () -> "sent");
      }
    }

    void receive() {
      receiveAsync().run();
    }

    Runnable receiveAsync() {
      if (world.rank() != 1) {
        return () -> {};
      }
      float[] got = new float[1];
      CompletableFuture<Void> arrival = world.receiveAsync(Tensor.wrap(got), 0);
      return () -> outcomes.add(outcome(arrival, () -> "off by " + ((int) got[0] - step)));
    }

    void pair() {
      send();
      receive();
    }

    private static String outcome(CompletableFuture<Void> transfer, Supplier<String> success) {
      Throwable failure = catchThrowable(transfer::join);
      if (failure == null) {
        return success.get();
      }
      assertThat(failure).hasCauseInstanceOf(IllegalStateException.class);
      String message = failure.toString();
      if (!message.contains("between the same two collective calls")) {
        return GONE;
      }
      return message.contains("another step's tensor") ? OUT_OF_STEP : NOT_SENT;
    }

    List<String> repeat(Consumer<Loop> body) {
      for (int i = 0; i < STEPS; i++, step++) {
        body.accept(this);
      }
      return outcomes;
    }

    /** Repeats the body until a worker has joined in it, and then a few more times. */
    List<String> repeatPastJoin(Consumer<Loop> body) {
      for (; !someoneJoined; step++) {
        body.accept(this);
      }
      return repeat(body);
    }
  }

  private static ElasticGroup group(int minMembers) {
    return new ElasticGroup(2, minMembers, PATIENT);
  }

  /** Returns the outcomes of a few steps in which the members do not change. */
  private static List<String> run(int minMembers, Consumer<Loop> body) throws Exception {
    try (ElasticGroup group = group(minMembers)) {
      return group.run(world -> new Loop(world).repeat(body)).get(1);
    }
  }

  /** Runs a few steps, replaces a worker, and returns the outcomes from the step of its join. */
  private static List<String> replacing(int victim, Consumer<Loop> body) throws Exception {
    try (ElasticGroup group = group(1)) {
      LocalGroup.Work<List<String>> program =
          world -> {
            Loop loop = new Loop(world);
            loop.repeat(body);
            world.barrier();
            if (world.rank() != victim) {
              return loop.repeatPastJoin(body);
            }
            world.close();
            return group.start(victim, late -> new Loop(late).repeatPastJoin(body)).get();
          };
      return group.run(program).get(1);
    }
  }

  private static void sendBeforeJoinPoint(Loop loop) {
    loop.send();
    loop.joinPoint();
    loop.receive();
  }

  private static void receiveBeforeJoinPoint(Loop loop) {
    Runnable arrival = loop.receiveAsync();
    loop.joinPoint();
    loop.send();
    arrival.run();
  }

  @Test
  void aFixedGroupPairsSendsAndReceivesWhateverCallsLieBetween() throws Exception {
    assertThat(run(2, ElasticSendReceiveTest::sendBeforeJoinPoint)).containsOnly(RIGHT);
    assertThat(run(2, ElasticSendReceiveTest::receiveBeforeJoinPoint)).containsOnly(RIGHT);
  }

  @Test
  void anElasticGroupFailsEveryReceiveOfALoopWhosePairsCrossAJoinPoint() throws Exception {
    assertThat(run(1, ElasticSendReceiveTest::sendBeforeJoinPoint))
        .containsExactly(OUT_OF_STEP, OUT_OF_STEP, OUT_OF_STEP);
    assertThat(run(1, ElasticSendReceiveTest::receiveBeforeJoinPoint))
        .containsExactly(NOT_SENT, OUT_OF_STEP, OUT_OF_STEP);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void suchALoopStillFailsOnceEitherEndHasBeenReplaced(int victim) throws Exception {
    assertThat(replacing(victim, ElasticSendReceiveTest::sendBeforeJoinPoint))
        .hasSize(1 + STEPS)
        .isSubsetOf(OUT_OF_STEP, NOT_SENT, GONE);
  }

  /** As in a ring whose rank 1 gives up the step when its other neighbour is lost. */
  @Test
  void aHalfThatALossLeavesAloneInTheVeryFirstStepSpoilsNoLaterPair() throws Exception {
    try (ElasticGroup group = new ElasticGroup(3, 2, PATIENT)) {
      List<List<String>> outcomes =
          group.run(
              world -> {
                world.joinPoint();
                if (world.rank() == 2) {
                  return List.of();
                }
                if (world.rank() == 0) {
                  world.send(Tensor.wrap(new float[] {-1}), 1);
                }
                return new Loop(world)
                    .repeat(
                        loop -> {
                          loop.joinPoint();
                          loop.pair();
                        });
              });

      assertThat(outcomes.get(1)).containsExactly(RIGHT, RIGHT, RIGHT);
    }
  }

  /** Rank 2 takes no part in the transfers, but is the only one to have seen the first step. */
  @Test
  void suchALoopStillFailsOnceBothEndsHaveBeenReplaced() throws Exception {
    Consumer<Loop> body = ElasticSendReceiveTest::sendBeforeJoinPoint;
    LocalGroup.Work<List<String>> untilAllAreBack =
        world -> {
          Loop loop = new Loop(world);
          while (!loop.someoneJoined || world.view().members().size() < 3) {
            loop.joinPoint();
          }
          // To workers that have just joined, the loop's second half comes first.
          return loop.repeat(
              rest -> {
                rest.pair();
                rest.joinPoint();
              });
        };
    try (ElasticGroup group = new ElasticGroup(3, 1, PATIENT)) {
      CountDownLatch gone = new CountDownLatch(2);
      List<List<String>> outcomes =
          group.run(
              world -> {
                new Loop(world).repeat(body);
                world.barrier();
                if (world.rank() == 2) {
                  return untilAllAreBack.run(world);
                }
                world.close();
                gone.countDown();
                gone.await();
                return group.start(world.rank(), untilAllAreBack).get();
              });

      assertThat(outcomes.get(1)).containsExactly(OUT_OF_STEP, OUT_OF_STEP, OUT_OF_STEP);
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void pairsWithinAStepWorkAfterAJoinEvenWithACallBetweenTheirHalves(int victim) throws Exception {
    Consumer<Loop> body =
        loop -> {
          loop.joinPoint();
          loop.send();
          loop.world.barrier();
          loop.receive();
        };

    assertThat(replacing(victim, body)).containsExactly(RIGHT, RIGHT, RIGHT, RIGHT);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aReceiveThatLostItsSendToAJoinFailsAndLaterPairsWork(int victim) throws Exception {
    Consumer<Loop> body =
        loop -> {
          loop.joinPoint();
          if (!loop.someoneJoined) {
            loop.send();
          }
          loop.receive();
          loop.world.barrier();
        };

    assertThat(replacing(victim, body)).containsExactly(NOT_SENT, RIGHT, RIGHT, RIGHT);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aSendThatLostItsReceiveToAJoinIsDroppedHoweverLargeAndLaterPairsWork(int victim)
      throws Exception {
    Consumer<Loop> body =
        loop -> {
          loop.joinPoint();
          if (!loop.someoneJoined) {
            loop.pair();
          } else if (loop.world.rank() == 0) {
            loop.world.send(Tensor.wrap(new float[8 << 20]), 1);
          }
        };

    assertThat(replacing(victim, body)).containsExactly(RIGHT, RIGHT, RIGHT);
  }

  @Test
  void aTransferAfterAnAsynchronousCallComesAfterThatCall() throws Exception {
    Consumer<Loop> body =
        loop -> {
          CompletableFuture<Round> sum =
              loop.world.allReduceAsync(Tensor.wrap(new float[1]), ReduceOp.SUM);
          if (loop.world.rank() == 0) {
            sum.join();
          }
          loop.pair();
          sum.join();
        };

    assertThat(run(1, body)).containsExactly(RIGHT, RIGHT, RIGHT);
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aRankMeansTheWorkerThatHeldItInTheLastRound(boolean successorSends) throws Exception {
    try (ElasticGroup group = group(1)) {
      CountDownLatch waiting = new CountDownLatch(1);
      group.run(
          world -> {
            world.barrier();
            if (world.rank() == 0) {
              world.send(Tensor.wrap(new float[] {1}), 1);
              world.send(Tensor.wrap(new float[] {2}), 1);
              world.close();
              LocalGroup.Work<Boolean> successor =
                  late -> {
                    waiting.countDown();
                    late.joinPoint();
                    if (successorSends) {
                      late.send(Tensor.wrap(new float[] {3}), 1);
                    }
                    return true;
                  };
              return group.start(0, successor).get();
            }
            waiting.await();
            Loop loop = new Loop(world);
            loop.receive();
            JoiningTest.untilJoined(world::joinPoint);
            // Once the replacement has gone too, what the rank's first holder sent must not
            // reappear.
            while (!successorSends && world.view().members().contains(0)) {
              world.barrier();
            }
            loop.receive();
            return assertThat(loop.outcomes)
                .containsExactly("off by 1", successorSends ? "off by 3" : GONE);
          });
    }
  }
}
