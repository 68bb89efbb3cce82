/**
 * Telemetry: reports a worker's calls, waits, views and progress in training to the trace, the
 * metrics and the coordinator's status. Nothing here changes a result. This package may use {@code
 * settings} and the transport.
 */
@NullMarked
package io.gradwire.internal.telemetry;

import org.jspecify.annotations.NullMarked;
