/**
 * The links between workers, as state machines with no I/O, threads or clock. A link delivers each
 * message once, and in order within its stream, across any number of broken connections, or else is
 * lost permanently. This package reaches the network only through {@link
 * io.gradwire.internal.wire.ProtocolEnvironment}, and takes its peers' identities from {@code
 * membership}.
 */
@NullMarked
package io.gradwire.internal.mesh;

import org.jspecify.annotations.NullMarked;
