/**
 * What a codec keeps between steps and saves in checkpoints, above all its error feedback. Uses the
 * kernel, tensor and checkpoint packages, and knows no codec.
 */
@NullMarked
package io.gradwire.compress.internal.codec.state;

import org.jspecify.annotations.NullMarked;
