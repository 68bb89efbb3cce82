package io.gradwire.internal.call;

import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.SignatureField;
import java.util.List;

/**
 * The broadcast collective. It is an all-reduce with one contributor, so the root sends less than
 * two tensors in a group of any size. If the root is lost, the round has no contributor and the
 * tensor is left unchanged.
 */
public final class Broadcast extends AllReduce {
  private final boolean isRoot;
  private final StaleWeightGuard guard;

  /** What this worker receives counts towards the weights that {@code guard} waits for. */
  public Broadcast(CallContext context, Tensor tensor, int root, StaleWeightGuard guard) {
    super(
        context,
        context.signature("broadcast").with(SignatureField.ROOT, root),
        tensor,
        ReduceOp.SUM);
    isRoot = root == context.rank();
    this.guard = guard;
  }

  /** A root with stale weights sends nothing. */
  @Override
  public RoundInput prepare(boolean stale) {
    return super.prepare(stale || (isRoot && guard.hasStaleWeights()));
  }

  @Override
  RoundContributionMetadata contribution() {
    return isRoot ? super.contribution() : RoundContributionMetadata.NOTHING;
  }

  @Override
  public boolean hasSingleContributor() {
    return true;
  }

  @Override
  public void combine(long offset, List<Tensor> addends, Tensor out) {
    timer.timeDecode(() -> chunkReducer.kernels.copy(addends.get(0), out));
  }

  /** The tensor must stay intact, because a retry could find that the root is gone. */
  @Override
  public ResultSharing resultSharing() {
    return ResultSharing.SHARED_DEFERRED;
  }

  @Override
  public void deliver(long chunk, List<Addend> addends) {
    if (!addends.isEmpty()) {
      super.deliver(chunk, addends);
    }
  }

  @Override
  void complete(RoundResult result) {
    if (result.format() != RoundResult.Format.DENSE || result.hasContributors()) {
      super.complete(result);
    }
    if (!isRoot && result.hasContributors()) {
      guard.onBroadcastReceived(tensor.length());
    }
  }
}
