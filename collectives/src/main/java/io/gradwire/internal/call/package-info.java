/**
 * What each collective call puts into a round and takes out of it, and the state that reducers keep
 * between rounds. Nothing here blocks, so the simulation runs it as a worker does.
 */
@NullMarked
package io.gradwire.internal.call;

import org.jspecify.annotations.NullMarked;
