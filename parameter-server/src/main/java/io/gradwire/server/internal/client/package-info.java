/**
 * The client's side of the protocol, as a state machine with no thread, socket or clock of its own.
 * {@link io.gradwire.server.internal.client.ServerTensorSession} is the entry point. It uses the
 * {@code config} and {@code wire} packages.
 */
@NullMarked
package io.gradwire.server.internal.client;

import org.jspecify.annotations.NullMarked;
