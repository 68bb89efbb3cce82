/**
 * The two ends of an activation channel, their messages, and AQ-SGD's per-sample buffers. The
 * earlier stage decides what is kept and what is sent whole, and the later one follows it.
 */
@NullMarked
package io.gradwire.training.internal.activation;

import org.jspecify.annotations.NullMarked;
