/**
 * The server's side of the protocol, as a state machine with no thread, socket or clock of its own.
 * {@link io.gradwire.server.internal.serve.Service} is its door.
 */
@NullMarked
package io.gradwire.server.internal.serve;

import org.jspecify.annotations.NullMarked;
