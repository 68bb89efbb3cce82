/**
 * Puts the state machines of server and client on threads and on the real transport, behind the
 * public types.
 */
@NullMarked
package io.gradwire.server.internal.run;

import org.jspecify.annotations.NullMarked;
