/**
 * Implements the public types by running the state machines of the {@code serve} and {@code client}
 * packages on threads and on the real transport.
 */
@NullMarked
package io.gradwire.server.internal.run;

import org.jspecify.annotations.NullMarked;
