/**
 * The two ends of an activation channel, their messages, and AQ-SGD's per-sample buffers. The
 * earlier stage decides what is cached and what is sent uncompressed, and the later stage follows
 * it. It may use the kernels and a communicator's sends and receives, and knows nothing of replicas
 * or pipelines.
 */
@NullMarked
package io.gradwire.training.internal.activation;

import org.jspecify.annotations.NullMarked;
