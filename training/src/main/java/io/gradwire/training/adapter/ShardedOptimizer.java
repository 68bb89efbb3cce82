package io.gradwire.training.adapter;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ShardedParameters.Shard;
import io.gradwire.training.internal.shard.AllocatedWeightShard;
import java.util.List;
import java.util.function.Consumer;

/**
 * A framework's optimizer that runs on this worker's range of each part, for {@link
 * ReplicaDriver#openSharded}. Only an optimizer that treats each element alone can do that.
 */
public interface ShardedOptimizer {
  /**
   * Allocates this worker's range of a part in memory that the framework can work on, with the
   * optimizer's initial state. The range may be empty. It is called for each part at the start, and
   * again when an elastic job has lost a worker. The new range then replaces the part's earlier
   * one.
   */
  Shard allocate(Layout.Part part, long offset, long length);

  /**
   * Makes the result of {@link #allocate} from fp32 tensors of the range's length. A frozen part
   * has an empty gradient and no state.
   */
  static Shard shard(
      Layout.Part part, long offset, Tensor weights, Tensor gradient, List<Tensor> state) {
    return new AllocatedWeightShard(part, offset, weights, gradient, state);
  }

  /**
   * The state that the optimizer had for a whole part before it was sharded, which the shards then
   * take. The default is none.
   */
  default List<Tensor> existingState(Layout.Part part) {
    return List.of();
  }

  /**
   * Updates the weights of all shards from their reduced gradients.
   *
   * @param sum replaces a tensor by its sum over the workers, as for a gradient norm; all workers
   *     must call it in the same order
   */
  void update(Round round, Consumer<Tensor> sum);
}
