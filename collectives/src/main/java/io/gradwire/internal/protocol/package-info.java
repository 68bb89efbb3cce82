/**
 * One worker's whole side of the protocol, as state machines with no I/O, threads or clock of their
 * own, so that the same code runs on Netty and in the simulation. A {@link
 * io.gradwire.internal.protocol.Participant} lives through one incarnation after another; each of
 * those carries rounds across views, receives joiners, or is one.
 */
@NullMarked
package io.gradwire.internal.protocol;

import org.jspecify.annotations.NullMarked;
