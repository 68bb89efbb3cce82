/**
 * The state that a server holds for one tensor, and how it is saved and replayed: the values, the
 * recent deltas, and each client's last push. It uses the {@code store}, {@code config} and {@code
 * wire} packages, and knows nothing of connections.
 */
@NullMarked
package io.gradwire.server.internal.state;

import org.jspecify.annotations.NullMarked;
