package io.gradwire.internal.call;

import io.gradwire.Round;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.protocol.PendingCall;
import io.gradwire.internal.telemetry.CallStats;
import java.util.List;
import java.util.function.UnaryOperator;

/** One collective call as the group runs it: it is prepared, takes one round, and is finished. */
public abstract class CollectiveOp implements PendingCall {
  final RoundTimer timer = new RoundTimer();
  private final CallSignature baseSignature;
  private UnaryOperator<CallSignature> extraFacts = UnaryOperator.identity();

  CollectiveOp(CallSignature baseSignature) {
    this.baseSignature = baseSignature;
  }

  @Override
  public final CallSignature baseSignature() {
    return baseSignature;
  }

  /**
   * Makes the ranks also agree on the facts that change from call to call. {@code facts} adds them
   * to the signature after this worker has caught up.
   */
  public final CollectiveOp withExtraFacts(UnaryOperator<CallSignature> facts) {
    extraFacts = facts;
    return this;
  }

  /** Returns all that the ranks must agree on in this round. */
  final CallSignature signature() {
    return extraFacts.apply(baseSignature);
  }

  /** Writes the round's result to the caller's memory, once the round has taken effect. */
  public final Round finish(RoundResult result, long bytesSent) {
    complete(result);
    return timer.finish(result, joinedRanks(result), bytesSent);
  }

  /** Writes the part of the result that the exchange has not delivered yet. */
  abstract void complete(RoundResult result);

  /** See {@link Round#joined}. It is called once, after {@link #complete}. */
  List<Integer> joinedRanks(RoundResult result) {
    return result.joinedRanks();
  }

  /** Returns the call's sizes and timings, once it has finished. */
  public final CallStats stats() {
    return timer.stats();
  }
}
