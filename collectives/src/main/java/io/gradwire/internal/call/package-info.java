/**
 * What each collective call puts into a round and takes out of it, and the state that reducers keep
 * between rounds. Nothing here blocks, so the simulation runs the same code as a worker.
 *
 * <p>This package may use {@code exchange}, {@code settings}, {@code telemetry}, {@code wire} and
 * compress-core, and implements interfaces of {@code protocol}.
 */
@NullMarked
package io.gradwire.internal.call;

import org.jspecify.annotations.NullMarked;
