package io.gradwire.training.internal;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ShardedParameters.Shard;
import java.util.List;
import java.util.function.Consumer;

/**
 * A framework's optimizer, restricted to this worker's shards. The accompanying {@link
 * ModelAdapter} keeps full weights to compute with, and has no optimizer state.
 */
public interface ShardedOptimizer {
  /** Allocates shards in memory that the framework's optimizer can work on. */
  interface ShardAllocator {
    /** Allocates a shard, with the optimizer's initial state. */
    Shard allocate(Layout.Part part, long offset, long length);
  }

  ShardAllocator allocator();

  /**
   * The optimizer state that the model had for a whole part before it was sharded, or an empty
   * list.
   */
  List<Tensor> existingState(Layout.Part part);

  /**
   * Updates the shards' weights from their reduced gradients.
   *
   * @param sum replaces a tensor by its sum over the workers; all workers must call it in the same
   *     order
   */
  void update(Round round, Consumer<Tensor> sum);
}
