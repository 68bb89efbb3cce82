/** The Micrometer meters, and the HTTP server that exposes them to Prometheus. */
@NullMarked
package io.gradwire.metrics.internal;

import org.jspecify.annotations.NullMarked;
