/**
 * A live member: it drives the protocol's state machines with the transport's events, and makes the
 * public calls wait for them.
 */
@NullMarked
package io.gradwire.internal.group;

import org.jspecify.annotations.NullMarked;
