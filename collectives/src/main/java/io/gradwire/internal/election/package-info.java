/**
 * A coordinator that moves. Some nodes hold the journal of views between them with MicroRaft, and
 * its leader runs the coordinator. The nodes are the members of an elastic job, or several separate
 * coordinators. Apart from {@link io.gradwire.internal.election.CoordinatorNodeRunner} and {@link
 * io.gradwire.internal.election.LastVotersFile}, the classes have no I/O, threads or clock. This
 * package uses {@code membership}, {@code settings}, {@code wire} and the transport.
 */
@NullMarked
package io.gradwire.internal.election;

import org.jspecify.annotations.NullMarked;
