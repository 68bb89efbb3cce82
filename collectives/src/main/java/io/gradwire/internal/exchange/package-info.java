/**
 * The protocol between members, as state machines with no I/O, threads or clock. {@link
 * io.gradwire.internal.exchange.Rounds} orders the rounds and checks that the members agree; an
 * {@link io.gradwire.internal.exchange.Exchange} moves one round's data. Members are named by their
 * index in the view.
 */
@NullMarked
package io.gradwire.internal.exchange;

import org.jspecify.annotations.NullMarked;
