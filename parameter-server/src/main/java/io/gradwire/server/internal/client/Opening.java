package io.gradwire.server.internal.client;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.terms.Declaration;
import org.jspecify.annotations.Nullable;

/**
 * How a client comes to a tensor.
 *
 * @param declaration null for a tensor that must exist
 * @param values the first ones, or null for zeros
 * @param updates what the count of a new tensor's updates starts from
 * @param deferNs how long to wait for another client's values before giving these
 * @param workers how many the first push waits for
 * @param least how many are enough after the peer timeout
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
