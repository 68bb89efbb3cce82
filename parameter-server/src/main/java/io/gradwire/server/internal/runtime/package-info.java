/**
 * Implements the public types by running the state machines of the {@code handler} and {@code
 * client} packages on threads and on the real transport.
 */
@NullMarked
package io.gradwire.server.internal.runtime;

import org.jspecify.annotations.NullMarked;
