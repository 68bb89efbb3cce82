package io.gradwire.server.internal.client;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.terms.Declaration;
import org.jspecify.annotations.Nullable;

/**
 * The arguments of {@link Session#open}.
 * @param declaration null if the tensor must already exist
 * @param values the initial values, or null for zeros
 * @param updates the initial update count of a new tensor
 * @param deferNs how long to wait for another client to create the tensor before creating it
 * @param workers how many workers the first push waits for
 * @param least how many workers are enough once the peer timeout has passed
 */
public record Opening(
    @Nullable Declaration declaration,
    @Nullable Tensor values,
    long updates,
    long deferNs,
    int workers,
    int least) {
  public static final Opening EXISTING = new Opening(null, null, 0, 0, 1, 1);
}
