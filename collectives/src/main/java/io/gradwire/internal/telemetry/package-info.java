/**
 * Telemetry: reports a worker's calls, waits and views to the trace and to metrics. Nothing here
 * changes a result or a byte on the wire. This package may use {@code settings} and the transport.
 */
@NullMarked
package io.gradwire.internal.telemetry;

import org.jspecify.annotations.NullMarked;
