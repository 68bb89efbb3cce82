package io.gradwire.internal.call;

import io.gradwire.Round;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import java.util.function.UnaryOperator;

/** A round without data, which ends once every member has made the same call. */
public final class Barrier implements CollectiveOp<Round> {
  private final AllGatherBytes gather;
  private final RoundTimer timer = new RoundTimer();

  public Barrier(String title) {
    gather = new AllGatherBytes(CallSignature.of(title), UnaryOperator.identity(), new byte[0]);
  }

  @Override
  public CallSignature joinPoint() {
    return gather.joinPoint();
  }

  @Override
  public RoundInput prepare(boolean stale) {
    return gather.prepare(stale);
  }

  @Override
  public Round finish(RoundResult result, long bytesSent) {
    return timer.finish(result, result.joinedRanks(), bytesSent);
  }
}
