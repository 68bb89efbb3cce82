/**
 * The public API for gradient compression. A {@link io.gradwire.compress.Compression} names a codec
 * and creates a {@link io.gradwire.compress.Compressor}, which turns tensors of one {@link
 * io.gradwire.compress.Layout} into frames and back. It uses only this module's internal packages,
 * and no networking.
 */
@NullMarked
package io.gradwire.compress;

import org.jspecify.annotations.NullMarked;
