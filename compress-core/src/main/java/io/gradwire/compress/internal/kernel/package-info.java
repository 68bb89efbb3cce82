/**
 * The kernels: passes over whole tensors, with scalar and SIMD backends and dispatch to a GPU.
 * Codecs and exchanges are written against {@link io.gradwire.compress.internal.kernel.Kernels},
 * and every backend gives the same bits. Uses the tensor and frame packages, and knows no codec.
 */
@NullMarked
package io.gradwire.compress.internal.kernel;

import org.jspecify.annotations.NullMarked;
