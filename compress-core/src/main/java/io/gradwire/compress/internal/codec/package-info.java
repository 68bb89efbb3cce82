/**
 * The codecs, their error-feedback state, and the parsed specs that create them. Each codec is
 * written once against the kernel interface. Uses the kernel, frame, tensor, spec and checkpoint
 * packages.
 */
@NullMarked
package io.gradwire.compress.internal.codec;

import org.jspecify.annotations.NullMarked;
