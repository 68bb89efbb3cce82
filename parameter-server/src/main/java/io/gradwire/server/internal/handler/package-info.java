/**
 * The server's side of the protocol, as a state machine with no thread, socket or clock of its own.
 * {@link io.gradwire.server.internal.handler.ServerStateMachine} is the entry point. It uses the
 * {@code state}, {@code store}, {@code config} and {@code wire} packages.
 */
@NullMarked
package io.gradwire.server.internal.handler;

import org.jspecify.annotations.NullMarked;
