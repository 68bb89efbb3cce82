package io.gradwire.internal.call;

import io.gradwire.compress.Frame;
import io.gradwire.internal.exchange.AllGatherExchange;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.settings.WorkerSettings;
import java.util.Objects;
import java.util.SortedMap;
import java.util.TreeMap;

/** An all-gather of one small byte array from each member. With empty arrays it is a barrier. */
public final class AllGatherBytes extends CollectiveOp {
  private static final int MAX_VALUE_BYTES = 1 << 16;

  private final Frame value;
  private final SortedMap<Integer, byte[]> values = new TreeMap<>();

  public AllGatherBytes(CallSignature baseSignature, byte[] value) {
    super(baseSignature);
    Objects.checkIndex(value.length, MAX_VALUE_BYTES + 1);
    this.value = Frame.of(value);
  }

  public static AllGatherBytes barrier(String title) {
    return new AllGatherBytes(CallSignature.of(title), new byte[0]);
  }

  @Override
  public RoundInput prepare(boolean stale) {
    return new RoundInput(
        signature(),
        baseSignature(),
        null,
        stale
            ? RoundContributionMetadata.STALE
            : RoundContributionMetadata.unweighted(value.size()),
        (long) WorkerSettings.MAX_SIZE * MAX_VALUE_BYTES,
        (topology, round, pool) ->
            new AllGatherExchange(
                topology.self(), topology.memberCount(), pool, value, MAX_VALUE_BYTES));
  }

  @Override
  void complete(RoundResult result) {
    result.frames().forEach((rank, frame) -> values.put(rank, frame.toByteArray()));
  }

  /** Returns the members' arrays by rank, once the call has finished. */
  public SortedMap<Integer, byte[]> values() {
    return values;
  }
}
