/** The memory behind a tensor: segments of arrays, buffers and devices, and 16-bit floats. */
@NullMarked
package io.gradwire.compress.internal.tensor;

import org.jspecify.annotations.NullMarked;
