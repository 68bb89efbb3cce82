package io.gradwire.compress.internal.tensor;

import org.jspecify.annotations.Nullable;

/**
 * Elements of a tensor that lie together in a device's buffer, or anywhere on the host.
 *
 * @param start the first one's index in the tensor
 * @param buffer null on the host
 * @param first the first one's index in the buffer
 */
public record Extent(long start, long length, @Nullable DeviceBuffer buffer, long first) {}
