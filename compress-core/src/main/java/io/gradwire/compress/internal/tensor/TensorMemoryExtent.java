package io.gradwire.compress.internal.tensor;

import org.jspecify.annotations.Nullable;

/**
 * A range of a tensor that is either contiguous in one device buffer or entirely on the host. The
 * GPU kernels use it to find a tensor's memory.
 *
 * @param start the index of its first element in the tensor
 * @param buffer null on the host
 * @param first the index of its first element in the buffer
 */
public record TensorMemoryExtent(
    long start, long length, @Nullable DeviceBuffer buffer, long first) {}
