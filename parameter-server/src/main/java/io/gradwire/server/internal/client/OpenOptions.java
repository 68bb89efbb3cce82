package io.gradwire.server.internal.client;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.config.TensorDescriptor;
import org.jspecify.annotations.Nullable;

/**
 * The arguments of {@link TensorSession#open}.
 *
 * @param descriptor null if the tensor must already exist
 * @param values the initial values, or null for zeros
 * @param updates the initial update count of a new tensor
 * @param deferNs how long to wait for another client to create the tensor before creating it
 * @param workers how many workers the first push waits for
 * @param minWorkers how many workers are enough once the peer timeout has passed
 */
public record OpenOptions(
    @Nullable TensorDescriptor descriptor,
    @Nullable Tensor values,
    long updates,
    long deferNs,
    int workers,
    int minWorkers) {
  public static final OpenOptions EXISTING = new OpenOptions(null, null, 0, 0, 1, 1);
}
