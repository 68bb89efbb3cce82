package io.gradwire.testkit.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.Caller;
import io.gradwire.internal.call.Shipment;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.protocol.Participant;
import io.gradwire.internal.protocol.Task;
import io.gradwire.testkit.internal.world.Violation;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** A simulated worker's sends and receives. After some rounds, each member sends a small tagged tensor to the next member of a ring, and receives one from the previous member. In the straddling mode, each rank sends after every round and receives the tensor of the round before, so that a round lies between each send and its receive. */
final class Ring {
  /** After this many correct receives in a row, transfers have straddled every kind of call in the job. */
  private static final int LESSON = 5;

  private final Participant participant;
  private final Caller caller;
  private final Workload.Notes notes;
  private int rightInARow;

  /** Whether this worker has seen that transfers straddle the job's calls, and so reports that to joiners. */
  private boolean knows;

  /** Whether this worker receives from a transfer queue that began before either end had seen any straddling. The calls on such a queue look the same as without straddling, so the library cannot detect that it is out of step. */
  private boolean misled;

  Ring(Participant participant, Caller caller, Workload.Notes notes) {
    this.participant = participant;
    this.caller = caller;
    this.notes = notes;
  }

  /** Starts the transfers that are due after a round, or returns null if there are none. The task's result is whether a tensor arrived; a receive is allowed to fail. */
  @Nullable Task<Boolean> after(Result result) {
    long round = result.number();
    if (notes == Workload.Notes.STRADDLING && caller.size() > 1) {
      return pass(IntStream.range(0, caller.size()).boxed().toList(), round, round - 1);
    }
    return notes == Workload.Notes.BETWEEN_ROUNDS && round % 3 == 0 && result.ranks().size() > 1
        ? pass(result.ranks(), round, round)
        : null;
  }

  private Task<Boolean> pass(List<Integer> ranks, long round, long awaited) {
    int place = ranks.indexOf(caller.rank());
    int before = ranks.get((place + ranks.size() - 1) % ranks.size());
    float[] got = new float[3];
    CompletableFuture<Void> sent =
        ship(
            new float[] {(float) round, caller.rank(), knows ? 1 : 0},
            ranks.get((place + 1) % ranks.size()),
            true);
    CompletableFuture<Void> received = awaited < 0 ? null : ship(got, before, false);
    return new Task<>() {
      @Override
      public @Nullable Boolean poll() {
        if (!sent.isDone() || (received != null && !received.isDone())) {
          return null;
        }
        boolean came = received != null && !received.isCompletedExceptionally();
        if (came) {
          check(got, awaited, before);
        } else if (received != null) {
          missed(received);
        }
        return came;
      }

      @Override
      public String heading() {
        return "sending and receiving: ";
      }
    };
  }

  private CompletableFuture<Void> ship(float[] note, int rank, boolean sends) {
    // No correct wait may depend on this deadline.
    Shipment shipment = new Shipment(caller, Tensor.wrap(note), rank, sends, Duration.ofDays(1));
    participant.start(shipment, () -> false);
    return shipment.outcome();
  }

  private void check(float[] got, long round, int sender) {
    boolean right = got[0] == round && got[1] == sender;
    misled = !right && notes == Workload.Notes.STRADDLING && (misled || !(knows || got[2] > 0));
    Violation.unless(
        right || misled,
        () ->
            String.format(
                Locale.ROOT,
                "rank %d received %s, but expected the tensor of round %d from rank %d",
                caller.rank(),
                Arrays.toString(got),
                round,
                sender));
    rightInARow = right ? rightInARow + 1 : 0;
    knows |= rightInARow >= LESSON;
  }

  private void missed(CompletableFuture<Void> received) {
    rightInARow = 0;
    String error = received.handle((none, failure) -> String.valueOf(failure)).join();
    Violation.unless(
        notes == Workload.Notes.STRADDLING || !error.contains("another step's tensor"),
        () -> "a transfer that straddles no round was refused: " + error);
  }
}
