/**
 * Connects two workers that cannot dial each other, through a relay. Each worker keeps a control
 * connection to every relay, over which it gets a ticket for a plain socket. The relay joins two
 * such sockets, and the workers run their own TLS through them. Everything here runs on the
 * transport's thread, and uses no Netty channels.
 */
@NullMarked
package io.gradwire.transport.internal.relay;

import org.jspecify.annotations.NullMarked;
