/**
 * Whole passes over tensors. Codecs and exchanges are written against {@link
 * io.gradwire.compress.internal.kernel.Kernels}, and every form of it gives the same bits.
 */
@NullMarked
package io.gradwire.compress.internal.kernel;

import org.jspecify.annotations.NullMarked;
