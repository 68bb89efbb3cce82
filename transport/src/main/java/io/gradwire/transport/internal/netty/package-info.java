/**
 * Implements the transport on Netty, over TCP or in-memory channels. Each transport has one I/O
 * thread, which only moves bytes; a waiting caller may run the I/O in its place. This package uses
 * all other transport packages, and no other package uses Netty's channels.
 */
@NullMarked
package io.gradwire.transport.internal.netty;

import org.jspecify.annotations.NullMarked;
