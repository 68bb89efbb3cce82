/**
 * The transport on Netty, over TCP or memory. Each transport has one thread, which only moves
 * bytes, and for which a waiting caller may stand in. Netty's channels appear nowhere else.
 */
@NullMarked
package io.gradwire.transport.internal.netty;

import org.jspecify.annotations.NullMarked;
