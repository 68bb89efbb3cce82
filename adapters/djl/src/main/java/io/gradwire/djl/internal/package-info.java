/**
 * Adapts DJL 0.36 blocks and optimizers to the replicas and pipelines of the training module. It
 * uses DJL's private fields where DJL has no API, and no codecs or sockets.
 */
@NullMarked
package io.gradwire.djl.internal;

import org.jspecify.annotations.NullMarked;
