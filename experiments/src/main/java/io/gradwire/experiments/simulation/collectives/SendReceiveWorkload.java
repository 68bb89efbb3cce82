package io.gradwire.experiments.simulation.collectives;

import io.gradwire.compress.Tensor;
import io.gradwire.experiments.simulation.world.InvariantViolation;
import io.gradwire.internal.call.CallContext;
import io.gradwire.internal.call.TensorTransfer;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.protocol.GroupProtocol;
import io.gradwire.internal.protocol.ProtocolTask;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * A simulated worker's sends and receives. After some rounds, each member sends a small tagged
 * tensor to the next member of a ring, and receives one from the previous member. In the straddling
 * mode, each rank sends after every round and receives the tensor of the round before, so that a
 * round lies between each send and its receive.
 */
final class SendReceiveWorkload {
  /**
   * After this many correct receives in a row, transfers have straddled every kind of call in the
   * job.
   */
  private static final int RECEIVES_TO_LEARN = 5;

  private final GroupProtocol protocol;
  private final CallContext context;
  private final SimWorkload.TransferMode mode;
  private int correctInARow;

  /**
   * Whether this worker has seen that transfers straddle the job's calls, and so reports that to
   * joiners.
   */
  private boolean hasSeenStraddling;

  /**
   * Whether this worker receives from a transfer queue that began before either end had seen any
   * straddling. The calls on such a queue look the same as without straddling, so the library
   * cannot detect that it is out of step.
   */
  private boolean undetectablyOutOfStep;

  SendReceiveWorkload(GroupProtocol protocol, CallContext context, SimWorkload.TransferMode mode) {
    this.protocol = protocol;
    this.context = context;
    this.mode = mode;
  }

  /**
   * Starts the transfers that are due after a round, or returns null if there are none. The task's
   * result is whether a tensor arrived; a receive is allowed to fail.
   */
  @Nullable ProtocolTask<Boolean> startAfter(RoundResult result) {
    long round = result.number();
    if (mode == SimWorkload.TransferMode.STRADDLING && context.worldSize() > 1) {
      return sendAndReceive(
          IntStream.range(0, context.worldSize()).boxed().toList(), round, round - 1);
    }
    return mode == SimWorkload.TransferMode.BETWEEN_ROUNDS
            && round % 3 == 0
            && result.ranks().size() > 1
        ? sendAndReceive(result.ranks(), round, round)
        : null;
  }

  private ProtocolTask<Boolean> sendAndReceive(
      List<Integer> ranks, long round, long expectedRound) {
    int index = ranks.indexOf(context.rank());
    int previousRank = ranks.get((index + ranks.size() - 1) % ranks.size());
    float[] buffer = new float[3];
    CompletableFuture<Void> sent =
        startTransfer(
            new float[] {(float) round, context.rank(), hasSeenStraddling ? 1 : 0},
            ranks.get((index + 1) % ranks.size()),
            true);
    CompletableFuture<Void> received =
        expectedRound < 0 ? null : startTransfer(buffer, previousRank, false);
    return new ProtocolTask<>() {
      @Override
      public @Nullable Boolean poll() {
        if (!sent.isDone() || (received != null && !received.isDone())) {
          return null;
        }
        boolean arrived = received != null && !received.isCompletedExceptionally();
        if (arrived) {
          checkReceived(buffer, expectedRound, previousRank);
        } else if (received != null) {
          checkFailedReceive(received);
        }
        return arrived;
      }

      @Override
      public String errorPrefix() {
        return "sending and receiving: ";
      }
    };
  }

  private CompletableFuture<Void> startTransfer(float[] values, int rank, boolean sends) {
    // No correct wait may depend on this deadline.
    TensorTransfer transfer =
        new TensorTransfer(context, Tensor.wrap(values), rank, sends, Duration.ofDays(1));
    protocol.start(transfer, () -> false);
    return transfer.completion();
  }

  private void checkReceived(float[] buffer, long round, int sender) {
    boolean correct = buffer[0] == round && buffer[1] == sender;
    undetectablyOutOfStep =
        !correct
            && mode == SimWorkload.TransferMode.STRADDLING
            && (undetectablyOutOfStep || !(hasSeenStraddling || buffer[2] > 0));
    InvariantViolation.check(
        correct || undetectablyOutOfStep,
        () ->
            String.format(
                Locale.ROOT,
                "rank %d received %s, but expected the tensor of round %d from rank %d",
                context.rank(),
                Arrays.toString(buffer),
                round,
                sender));
    correctInARow = correct ? correctInARow + 1 : 0;
    hasSeenStraddling |= correctInARow >= RECEIVES_TO_LEARN;
  }

  private void checkFailedReceive(CompletableFuture<Void> received) {
    correctInARow = 0;
    String error = received.handle((none, failure) -> String.valueOf(failure)).join();
    InvariantViolation.check(
        mode == SimWorkload.TransferMode.STRADDLING || !error.contains("another step's tensor"),
        () -> "a transfer that straddles no round was refused: " + error);
  }
}
