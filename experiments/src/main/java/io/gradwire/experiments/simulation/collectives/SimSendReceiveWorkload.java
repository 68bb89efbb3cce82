package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.compress.Tensor;
import io.gradwire.experiments.simulation.collectives.SimWorkerCallMix.TransferMode;
import io.gradwire.internal.call.CallContext;
import io.gradwire.internal.call.TensorTransfer;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.protocol.MemberStateMachine;
import io.gradwire.internal.protocol.ProtocolTask;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * A simulated worker's sends and receives. After a round, each worker sends a small tensor to the
 * next one in a ring, and receives one from the previous. The tensor says in which round and step
 * it was sent, so that the receiver can check it.
 */
final class SimSendReceiveWorkload {
  /** A send or a receive. The tensor holds the sender's rank, round and step. */
  @SuppressWarnings("ArrayRecordComponent") // Transfers are never compared.
  private record Transfer(boolean isSend, int rank, float[] values) {}

  private final MemberStateMachine protocol;
  private final CallContext context;
  private final TransferMode mode;
  private final boolean elastic;
  private long round;

  /** The number of the latest round that was a join point. */
  private long step;

  SimSendReceiveWorkload(
      MemberStateMachine protocol, CallContext context, TransferMode mode, boolean elastic) {
    this.protocol = protocol;
    this.context = context;
    this.mode = mode;
    this.elastic = elastic;
  }

  /** Returns the transfers that are due after a round, or null if there are none. */
  @Nullable ProtocolTask<Boolean> startAfter(RoundResult result, boolean isJoinPoint) {
    round = result.number();
    step = isJoinPoint ? round : step;
    List<Integer> ring =
        switch (mode) {
          case NONE -> List.of();
          case BETWEEN_ROUNDS -> round % 3 == 0 ? result.ranks() : List.of();
          case UNTIL_FAILURE, ACROSS_ROUNDS ->
              IntStream.range(0, context.worldSize()).boxed().toList();
        };
    if (ring.size() < 2) {
      return null;
    }
    int index = ring.indexOf(context.rank());
    Transfer send =
        new Transfer(
            true, ring.get((index + 1) % ring.size()), new float[] {context.rank(), round, step});
    Transfer receive =
        new Transfer(false, ring.get((index + ring.size() - 1) % ring.size()), new float[3]);
    if (mode == TransferMode.ACROSS_ROUNDS && round == 0) {
      return new TransferSequence(List.of(send));
    }
    boolean receivesFirst = mode == TransferMode.UNTIL_FAILURE && index % 2 == 1;
    return new TransferSequence(receivesFirst ? List.of(receive, send) : List.of(send, receive));
  }

  /** Makes transfers one after another, as blocking calls would. */
  private final class TransferSequence implements ProtocolTask<Boolean> {
    private final Queue<Transfer> remaining;
    private CompletableFuture<Void> running;

    TransferSequence(List<Transfer> transfers) {
      remaining = new ArrayDeque<>(transfers);
      running = start(remaining.element());
    }

    @Override
    public @Nullable Boolean poll() {
      while (running.isDone()) {
        Transfer finished = remaining.remove();
        boolean failed = running.isCompletedExceptionally();
        if (failed) {
          checkFailure(running.handle((none, failure) -> String.valueOf(failure)).join());
        } else if (!finished.isSend) {
          checkReceived(finished);
        }
        boolean givesUp = failed && mode == TransferMode.UNTIL_FAILURE;
        if (remaining.isEmpty() || givesUp) {
          return true;
        }
        running = start(remaining.element());
        protocol.advance();
      }
      return null;
    }

    @Override
    public String errorPrefix() {
      return "sending and receiving: ";
    }
  }

  private CompletableFuture<Void> start(Transfer transfer) {
    // No correct wait may depend on this deadline.
    TensorTransfer started =
        new TensorTransfer(
            context,
            Tensor.wrap(transfer.values),
            transfer.rank,
            transfer.isSend,
            Duration.ofDays(1));
    protocol.start(started);
    return started.completion;
  }

  /**
   * In an elastic job every tensor must be of the receiver's step. It must also be of the round
   * that the program means, wherever the program makes a receive for each send as the job requires.
   */
  private void checkReceived(Transfer receive) {
    float[] got = receive.values;
    boolean pairsUp = !elastic || mode == TransferMode.BETWEEN_ROUNDS;
    long sentRound = mode == TransferMode.ACROSS_ROUNDS ? round - 1 : round;
    check(
        got[0] == receive.rank && (!elastic || got[2] == step) && (!pairsUp || got[1] == sentRound),
        "after round %d, in step %d, rank %d received from rank %d the rank, round and step"
            + " %s",
        round,
        step,
        context.rank(),
        receive.rank,
        Arrays.toString(got));
  }

  /** A transfer may fail because an end is lost, but a loss must not spoil later pairs. */
  private void checkFailure(String error) {
    boolean allowed =
        switch (mode) {
          case ACROSS_ROUNDS -> true;
          case UNTIL_FAILURE -> !error.contains("another step's tensor");
          case BETWEEN_ROUNDS, NONE -> !error.contains("between the same two collective calls");
        };
    check(allowed, "a transfer was refused without cause: %s", error);
  }
}
