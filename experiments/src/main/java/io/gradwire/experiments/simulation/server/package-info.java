/**
 * The fault simulation of the parameter server. It runs the real state machines, shard states and
 * codecs of servers and clients on one thread, over a simulated network, clock and disk. It checks
 * only what the clients' calls return.
 */
@NullMarked
package io.gradwire.experiments.simulation.server;

import org.jspecify.annotations.NullMarked;
