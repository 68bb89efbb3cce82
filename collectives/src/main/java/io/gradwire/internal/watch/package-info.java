/**
 * What a worker tells of itself: its calls, waits and views, for a trace and for metrics. Nothing
 * here changes a result or a byte on the wire.
 */
@NullMarked
package io.gradwire.internal.watch;

import org.jspecify.annotations.NullMarked;
