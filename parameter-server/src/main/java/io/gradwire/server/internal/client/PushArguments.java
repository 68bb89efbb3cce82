package io.gradwire.server.internal.client;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.wire.PushMetadata;
import org.jspecify.annotations.Nullable;

/**
 * The arguments of {@link ServerTensorSession#push}.
 *
 * @param gradient null if the weight is 0, or to report that the worker's gradient is stale
 * @param out the tensor to pull into, or null for no pull
 * @param retriesIfDropped whether a member that was dropped registers again and pushes the same
 *     frames in a later round
 */
public record PushArguments(
    @Nullable Tensor gradient,
    double weight,
    float rate,
    PushMetadata metadata,
    @Nullable Tensor out,
    boolean retriesIfDropped) {}
