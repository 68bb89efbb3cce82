/**
 * Tensors to frames and back. A {@link io.gradwire.compress.Compression} names a codec, and makes a
 * {@link io.gradwire.compress.Compressor} for a {@link io.gradwire.compress.Layout}. Nothing here
 * knows of networks.
 */
@NullMarked
package io.gradwire.compress;

import org.jspecify.annotations.NullMarked;
