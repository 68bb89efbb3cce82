/**
 * The fault simulation of the parameter server. It runs the servers' and the clients' own state
 * machines, ledgers and codecs on one thread, over a modelled network, clock and disk. It judges
 * only what the clients' calls return.
 */
@NullMarked
package io.gradwire.testkit.internal.server;

import org.jspecify.annotations.NullMarked;
