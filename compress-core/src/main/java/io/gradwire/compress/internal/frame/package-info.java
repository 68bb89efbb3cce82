/**
 * The bytes of a frame: their storage, the header, and the codes for sparse indexes and values.
 * Uses the public types, 16-bit floats and the kernel package's sparse vector, and knows no codec.
 */
@NullMarked
package io.gradwire.compress.internal.frame;

import org.jspecify.annotations.NullMarked;
