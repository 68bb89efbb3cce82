/**
 * The communicators behind the public API, and their threads. This package feeds the transport's
 * events to the protocol's state machines, and makes the public calls wait for their results. It
 * may use the transport and every other package of this module.
 */
@NullMarked
package io.gradwire.internal.group;

import org.jspecify.annotations.NullMarked;
