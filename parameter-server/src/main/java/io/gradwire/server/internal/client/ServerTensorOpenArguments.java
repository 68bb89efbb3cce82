package io.gradwire.server.internal.client;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import org.jspecify.annotations.Nullable;

/**
 * The arguments of {@link ServerTensorSession#open}.
 *
 * @param descriptor null if the tensor must already exist
 * @param values the initial values, or null for zeros
 * @param updates the initial update count of a new tensor
 * @param deferNs how long to wait for another client to create the tensor before creating it
 * @param workers how many workers the first push waits for
 * @param minWorkers how many workers are enough once the peer timeout has passed
 */
public record ServerTensorOpenArguments(
    @Nullable ServerTensorDescriptor descriptor,
    @Nullable Tensor values,
    long updates,
    long deferNs,
    int workers,
    int minWorkers) {
  public static final ServerTensorOpenArguments EXISTING =
      new ServerTensorOpenArguments(null, null, 0, 0, 1, 1);
}
