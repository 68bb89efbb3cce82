package io.gradwire.training.internal.shard;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ShardedParameters.Shard;
import java.util.List;

/** A shard in memory that this library or an adapter has allocated. */
public record AllocatedWeightShard(
    Layout.Part part, long offset, Tensor weights, Tensor gradient, List<Tensor> state)
    implements Shard {
  public AllocatedWeightShard {
    state = List.copyOf(state);
  }
}
