package io.gradwire.server.internal.client;

import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.wire.Claim;
import org.jspecify.annotations.Nullable;

/**
 * One push, as its caller wants it.
 *
 * @param gradient null with a weight of 0, or to say that the worker's is stale
 * @param out where to pull to, if anywhere
 * @param persists whether a member that finds itself dropped enters again, and pushes the same
 *     frames in a later round
 */
public record Order(
    @Nullable Tensor gradient,
    double weight,
    float rate,
    Claim claim,
    @Nullable Tensor out,
    boolean persists) {}
