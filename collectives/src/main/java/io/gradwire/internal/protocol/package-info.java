/**
 * A worker's side of the group protocol: rounds across view changes, joining, leaving, and sends
 * and receives. Start at {@link io.gradwire.internal.protocol.MemberStateMachine}, which runs one
 * incarnation after another.
 *
 * <p>All classes are state machines with no I/O, threads or clock, so that the same code runs on
 * Netty and in the simulation. They use {@code exchange}, {@code mesh}, {@code membership} and
 * {@code wire}, and know nothing of {@code group} or {@code call}.
 */
@NullMarked
package io.gradwire.internal.protocol;

import org.jspecify.annotations.NullMarked;
