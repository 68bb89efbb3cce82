/**
 * The messages between a client and a server. A connection serves one client's access to one range
 * of one tensor, and carries one request at a time. Of this module's packages it uses only {@code
 * config}.
 */
@NullMarked
package io.gradwire.server.internal.wire;

import org.jspecify.annotations.NullMarked;
