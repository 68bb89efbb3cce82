/**
 * The messages between a client and a server. A connection serves one client's range of one tensor,
 * and carries one request at a time.
 */
@NullMarked
package io.gradwire.server.internal.wire;

import org.jspecify.annotations.NullMarked;
