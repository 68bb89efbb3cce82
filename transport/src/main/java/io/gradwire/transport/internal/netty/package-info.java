/**
 * The transport on Netty, over TCP or memory. Each transport has one thread, which only moves
 * bytes. Netty's channels appear nowhere else.
 */
@NullMarked
package io.gradwire.transport.internal.netty;

import org.jspecify.annotations.NullMarked;
