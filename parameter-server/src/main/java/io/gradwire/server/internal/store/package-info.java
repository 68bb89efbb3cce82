/**
 * A server's disk: a snapshot and a log for each tensor, both made of checkpoint containers, and
 * the spool for frames that are on their way in. It knows nothing of what they mean.
 */
@NullMarked
package io.gradwire.server.internal.store;

import org.jspecify.annotations.NullMarked;
