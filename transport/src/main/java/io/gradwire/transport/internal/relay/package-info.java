/**
 * How two workers that cannot dial each other meet at a relay. Each keeps a connection to every
 * relay, over which it gets a ticket for a plain socket. The relay joins two such sockets, and the
 * workers run their own TLS through them. All of it runs on the transport's thread.
 */
@NullMarked
package io.gradwire.transport.internal.relay;

import org.jspecify.annotations.NullMarked;
