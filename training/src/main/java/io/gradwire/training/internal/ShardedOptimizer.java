package io.gradwire.training.internal;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ShardedParameters.Shard;
import java.util.List;
import java.util.function.Consumer;

/**
 * A framework's optimizer, cut down to this worker's shards. The {@link Learner} beside it keeps
 * whole weights to compute with, and has no optimizer state.
 */
public interface ShardedOptimizer {
  /** Makes shards in memory that an optimizer can work on. */
  interface Memory {
    /** The state is as the optimizer begins with it. */
    Shard allocate(Layout.Part part, long offset, long length);
  }

  Memory memory();

  /** The state that the model has for a whole part from before it was sharded, if it has any. */
  List<Tensor> earlierState(Layout.Part part);

  /**
   * Changes the shards' weights by their reduced gradients.
   *
   * @param sum replaces a tensor by its sum over the workers, all of which must call it alike
   */
  void update(Round round, Consumer<Tensor> sum);
}
