/** The memory behind a tensor: segments of arrays and buffers, and 16-bit floats. */
@NullMarked
package io.gradwire.compress.internal.tensor;

import org.jspecify.annotations.NullMarked;
