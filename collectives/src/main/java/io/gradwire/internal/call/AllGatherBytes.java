package io.gradwire.internal.call;

import io.gradwire.compress.Frame;
import io.gradwire.internal.exchange.AllGatherExchange;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundContribution;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.settings.WorkerSettings;
import java.util.Objects;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.UnaryOperator;

/**
 * An all-gather of one small byte array from each member, which also checks that the members agree
 * on a signature. It returns the arrays by rank.
 */
public final class AllGatherBytes implements CollectiveOp<SortedMap<Integer, byte[]>> {
  private static final int MAX_VALUE_BYTES = 1 << 16;

  private final CallSignature joinPoint;
  private final UnaryOperator<CallSignature> extraFacts;
  private final Frame value;

  /**
   * {@code extraFacts} adds the facts that change from call to call. It is applied after this
   * worker has caught up.
   */
  public AllGatherBytes(
      CallSignature joinPoint, UnaryOperator<CallSignature> extraFacts, byte[] value) {
    Objects.checkIndex(value.length, MAX_VALUE_BYTES + 1);
    this.joinPoint = joinPoint;
    this.extraFacts = extraFacts;
    this.value = Frame.of(value);
  }

  @Override
  public CallSignature joinPoint() {
    return joinPoint;
  }

  @Override
  public RoundInput prepare(boolean stale) {
    return new RoundInput(
        extraFacts.apply(joinPoint),
        joinPoint,
        null,
        stale ? RoundContribution.STALE : RoundContribution.unweighted(value.size()),
        (long) WorkerSettings.MAX_SIZE * MAX_VALUE_BYTES,
        (topology, round, pool) ->
            new AllGatherExchange(
                topology.self(), topology.memberCount(), pool, value, MAX_VALUE_BYTES));
  }

  @Override
  public SortedMap<Integer, byte[]> finish(RoundResult result, long bytesSent) {
    SortedMap<Integer, byte[]> values = new TreeMap<>();
    result.frames().forEach((rank, frame) -> values.put(rank, frame.toByteArray()));
    return values;
  }
}
