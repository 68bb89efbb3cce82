/**
 * What a server holds of one tensor, and how that is saved and replayed: values, recent changes,
 * and who has pushed what. It knows nothing of connections.
 */
@NullMarked
package io.gradwire.server.internal.state;

import org.jspecify.annotations.NullMarked;
