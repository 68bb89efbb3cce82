package io.gradwire;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.gradwire.compress.Tensor;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Sends and receives with a collective call between them, in a group that workers join. */
class StraddlingTest {
  private static final String REFUSED = "refused";
  private static final String GONE = "gone";
  private static final String REMEDY = "between the same two collective calls";
  private static final int STEPS_BEFORE = 3;
  private static final int STEPS_AFTER = 3;

  /** One worker's loop, in which every tensor holds the number of its step. */
  private static final class Loop {
    final Communicator world;

    /** The outcome of each receive: by how many steps its tensor was off, or why it failed. */
    final List<String> receiveResults = new ArrayList<>();

    private final Set<Integer> joined = new HashSet<>();
    private int step;

    Loop(Communicator world) {
      this.world = world;
    }

    /** The call at which workers join and learn the current step. */
    void syncStep() {
      syncStepAsync().run();
    }

    Runnable syncStepAsync() {
      float[] latest = {step};
      CompletableFuture<Round> round = world.allReduceAsync(Tensor.wrap(latest), ReduceOp.MAX);
      return () -> {
        if (joined.addAll(round.join().joined())) {
          receiveResults.clear();
        }
        step = (int) latest[0];
      };
    }

    void send(int from, int to) {
      if (world.rank() == from) {
        outcome(world.sendAsync(Tensor.wrap(new float[] {step}), to), () -> "sent");
      }
    }

    void receive(int from, int to) {
      receiveAsync(from, to).run();
    }

    Runnable receiveAsync(int from, int to) {
      if (world.rank() != to) {
        return () -> {};
      }
      float[] got = new float[1];
      CompletableFuture<Void> arrival = world.receiveAsync(Tensor.wrap(got), from);
      return () -> receiveResults.add(outcome(arrival, () -> "" + ((int) got[0] - step)));
    }

    private static String outcome(CompletableFuture<Void> transfer, Supplier<String> success) {
      Throwable failure = catchThrowable(transfer::join);
      if (failure == null) {
        return success.get();
      }
      assertThat(failure).hasCauseInstanceOf(IllegalStateException.class);
      return failure.toString().contains(REMEDY) ? REFUSED : GONE;
    }

    /** Continues until a few steps after all of the given ranks have joined. */
    List<String> finish(Consumer<Loop> body, Set<Integer> joiners) {
      for (int left = STEPS_AFTER; left > 0; step++) {
        body.accept(this);
        left -= joined.containsAll(joiners) ? 1 : 0;
      }
      return receiveResults;
    }
  }

  private static ElasticGroup group(int size) {
    return new ElasticGroup(
        size, 1, Map.of("GRADWIRE_PEER_TIMEOUT", "1h", "GRADWIRE_CALL_TIMEOUT", "20s"));
  }

  /**
   * Runs the first steps with all ranks present, then replaces a worker. Returns each rank's
   * receive results from the call at which the new worker joined.
   */
  private static List<List<String>> replacing(
      int victim, int size, Consumer<Loop> first, Consumer<Loop> later) throws Exception {
    try (ElasticGroup group = group(size)) {
      return group.run(
          world -> {
            Loop loop = new Loop(world);
            for (; loop.step < STEPS_BEFORE; loop.step++) {
              first.accept(loop);
            }
            assertThat(loop.receiveResults).allMatch("0"::equals);
            world.barrier();
            if (world.rank() != victim) {
              return loop.finish(later, Set.of(victim));
            }
            world.close();
            return group.start(victim, late -> new Loop(late).finish(later, Set.of(victim))).get();
          });
    }
  }

  private static void sendEarly(Loop loop, int from, int to) {
    loop.send(from, to);
    loop.syncStep();
    loop.receive(from, to);
  }

  private static void pairUp(Loop loop, int from, int to) {
    loop.send(from, to);
    loop.receive(from, to);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aReceiveAfterTheCallIsRefusedOnceEitherEndHasBeenReplaced(int victim) throws Exception {
    Consumer<Loop> body = loop -> sendEarly(loop, 0, 1);

    assertThat(replacing(victim, 2, body, body).get(1)).hasSize(STEPS_AFTER).containsOnly(REFUSED);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aReceiveBeforeTheCallIsRefusedOnceEitherEndHasBeenReplaced(int victim) throws Exception {
    Consumer<Loop> body =
        loop -> {
          Runnable arrival = loop.receiveAsync(0, 1);
          loop.syncStep();
          loop.send(0, 1);
          arrival.run();
        };

    assertThat(replacing(victim, 2, body, body).get(1)).containsExactly(GONE, REFUSED, REFUSED);
  }

  @Test
  void aSendWhileTheCallIsUnfinishedStraddlesIt() throws Exception {
    // The call cannot finish before the receive has, so both ends count the same rounds.
    Consumer<Loop> body =
        loop -> {
          loop.receive(0, 1);
          Runnable agreement = loop.syncStepAsync();
          loop.send(0, 1);
          agreement.run();
        };

    assertThat(replacing(1, 2, body, body).get(1)).containsExactly(REFUSED, REFUSED);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void pairsBetweenTwoCallsGoOnAfterAJoinWhateverOtherRanksDo(int victim) throws Exception {
    Consumer<Loop> body =
        loop -> {
          sendEarly(loop, 2, 3);
          pairUp(loop, 0, 1);
        };

    List<List<String>> receiveResults = replacing(victim, 4, body, body);

    assertThat(List.of(receiveResults.get(1), receiveResults.get(3)))
        .containsOnly(List.of("0", "0", "0"));
  }

  @Test
  void aPairAroundAnotherCallAtTheStartDoesNoHarm() throws Exception {
    Consumer<Loop> body =
        loop -> {
          if (loop.step == 0 && !loop.world.view().isJoining()) {
            loop.send(0, 1);
            loop.world.barrier();
            loop.receive(0, 1);
          }
          loop.syncStep();
          pairUp(loop, 0, 1);
        };

    assertThat(replacing(1, 2, body, body).get(1)).containsExactly("0", "0", "0");
  }

  @Test
  void aThirdMemberTellsTheSuccessorsOfBothEnds() throws Exception {
    try (ElasticGroup group = group(3)) {
      Set<Integer> ends = Set.of(1, 2);
      CountDownLatch closed = new CountDownLatch(ends.size());
      List<List<String>> receiveResults =
          group.run(
              world -> {
                sendEarly(new Loop(world), 1, 2);
                world.barrier();
                if (world.rank() == 0) {
                  return untilAllAreBack(world, closed);
                }
                world.close();
                closed.countDown();
                closed.await();
                return group.start(world.rank(), late -> untilAllAreBack(late, closed)).get();
              });

      assertThat(receiveResults.get(2)).containsExactly(REFUSED);
    }
  }

  /** Ends with a pair from rank 1 to rank 2, which is their first and straddles nothing. */
  private static List<String> untilAllAreBack(Communicator world, CountDownLatch closed)
      throws InterruptedException {
    closed.await();
    Loop loop = new Loop(world);
    do {
      loop.syncStep();
    } while (world.view().members().size() < world.size());
    pairUp(loop, 1, 2);
    return loop.receiveResults;
  }

  @Test
  void ranksThatNeverMetAreRefusedWhereOthersStraddleTheCall() throws Exception {
    List<List<String>> receiveResults =
        replacing(2, 3, loop -> sendEarly(loop, 0, 1), loop -> sendEarly(loop, 1, 2));

    assertThat(receiveResults.get(2)).containsOnly(REFUSED);
  }

  @Test
  void ranksThatStraddleOtherCallsAreRefusedAtOneThatIsNewToThem() throws Exception {
    Consumer<Loop> first =
        loop -> {
          loop.send(0, 1);
          loop.world.barrier();
          loop.receive(0, 1);
        };

    assertThat(replacing(1, 2, first, loop -> sendEarly(loop, 0, 1)).get(1)).containsOnly(REFUSED);
  }

  @Test
  void aReceiveWhoseSendWasBeforeTheJoinDoesNotWaitForTheTimeout() throws Exception {
    Consumer<Loop> later =
        loop -> {
          sendEarly(loop, 0, 1);
          loop.world.barrier();
        };

    assertThat(replacing(1, 2, Loop::syncStep, later).get(1)).containsOnly(REFUSED);
  }

  @Test
  void aTensorWhoseReceiveWasBeforeTheJoinIsNotGivenToTheNextOne() throws Exception {
    Consumer<Loop> later =
        loop -> {
          Runnable arrival = loop.receiveAsync(0, 1);
          loop.syncStep();
          loop.send(0, 1);
          arrival.run();
          loop.world.barrier();
        };

    assertThat(replacing(1, 2, Loop::syncStep, later).get(1))
        .containsExactly(GONE, REFUSED, REFUSED);
  }

  /** Runs rounds until a worker joins in one. */
  private static void untilJoined(Communicator world) {
    Round round;
    do {
      round = world.allReduce(Tensor.wrap(new float[1]), ReduceOp.SUM);
    } while (round.joined().isEmpty());
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aRankMeansTheWorkerThatHeldItInTheLastRound(boolean successorSends) throws Exception {
    try (ElasticGroup group = group(2)) {
      CountDownLatch waiting = new CountDownLatch(1);
      group.run(
          world -> {
            world.barrier();
            if (world.rank() == 1) {
              world.send(Tensor.wrap(new float[] {1}), 0);
              world.send(Tensor.wrap(new float[] {2}), 0);
              world.close();
              LocalGroup.Work<Boolean> successor =
                  late -> {
                    waiting.countDown();
                    untilJoined(late);
                    if (successorSends) {
                      late.send(Tensor.wrap(new float[] {3}), 0);
                    }
                    return true;
                  };
              return group.start(1, successor).get();
            }
            waiting.await();
            Loop loop = new Loop(world);
            loop.receive(1, 0);
            untilJoined(world);
            // Once the replacement has gone too, what the rank's first holder sent must not
            // reappear.
            while (!successorSends && world.view().members().contains(1)) {
              world.barrier();
            }
            loop.receive(1, 0);
            return assertThat(loop.receiveResults)
                .containsExactly("1", successorSends ? "3" : GONE);
          });
    }
  }
}
