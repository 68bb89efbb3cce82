/**
 * A sharded parameter server and its client, for workers that can only dial out, run at different
 * speeds, or join and leave often. Start at {@link io.gradwire.server.ParameterServer} and {@link
 * io.gradwire.server.ServerClient}.
 */
@NullMarked
package io.gradwire.server;

import org.jspecify.annotations.NullMarked;
