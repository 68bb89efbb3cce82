/**
 * A server's disk storage: a snapshot and a log for each tensor, both made of checkpoint
 * containers, and the buffers for incoming request bodies. It does not interpret their contents,
 * and uses no other package of this module.
 */
@NullMarked
package io.gradwire.server.internal.store;

import org.jspecify.annotations.NullMarked;
