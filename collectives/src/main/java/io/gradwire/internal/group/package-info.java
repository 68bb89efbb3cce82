/**
 * A live member: it drives the protocol's state machines with the transport's events, on the
 * caller's thread, and turns the public calls into rounds.
 */
@NullMarked
package io.gradwire.internal.group;

import org.jspecify.annotations.NullMarked;
