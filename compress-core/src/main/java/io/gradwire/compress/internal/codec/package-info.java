/**
 * What the other modules know of codecs. A {@link io.gradwire.compress.internal.codec.CodecSpec} is
 * a parsed spec. It creates a {@link io.gradwire.compress.internal.codec.StatelessCodec} for single
 * calls, or a {@link io.gradwire.compress.internal.codec.StatefulCodec} for the steps of training.
 *
 * <p>The packages elementwise, sparse and composite each hold a family of codecs, and only their
 * specs create them. The package state holds what a codec keeps between steps. All use the kernel,
 * frame, tensor, spec and checkpoint packages.
 */
@NullMarked
package io.gradwire.compress.internal.codec;

import org.jspecify.annotations.NullMarked;
