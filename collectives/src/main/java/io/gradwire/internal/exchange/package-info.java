/**
 * The rounds of one view, as state machines with no I/O, threads or clock. {@link
 * io.gradwire.internal.exchange.RoundRunner} orders the rounds and checks that the members make the
 * same call. An {@link io.gradwire.internal.exchange.RoundExchange} moves one round's data. A
 * member is identified by its index in the view, and an addend is one input of a sum.
 *
 * <p>This package may use {@code wire}, {@code settings}, compress-core and the transport's message
 * types.
 */
@NullMarked
package io.gradwire.internal.exchange;

import org.jspecify.annotations.NullMarked;
