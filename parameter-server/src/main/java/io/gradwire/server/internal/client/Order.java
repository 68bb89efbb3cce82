package io.gradwire.server.internal.client;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.wire.Claim;
import org.jspecify.annotations.Nullable;

/**
 * The arguments of {@link Session#push}.
 * @param gradient null if the weight is 0, or to report that the worker's gradient is stale
 * @param out the tensor to pull into, or null for no pull
 * @param persists whether a member that was dropped registers again and pushes the same frames in a later round
 */
public record Order(
    @Nullable Tensor gradient,
    double weight,
    float rate,
    Claim claim,
    @Nullable Tensor out,
    boolean persists) {}
