/**
 * Publishes a worker's metrics as Micrometer meters. Of gradwire's modules it uses only {@code
 * collectives}.
 */
@NullMarked
package io.gradwire.metrics;

import org.jspecify.annotations.NullMarked;
