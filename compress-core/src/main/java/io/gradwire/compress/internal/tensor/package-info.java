/**
 * The memory behind a tensor: segments of arrays, buffers and GPU memory, and conversions of 16-bit
 * floats. Uses only the public tensor types.
 */
@NullMarked
package io.gradwire.compress.internal.tensor;

import org.jspecify.annotations.NullMarked;
