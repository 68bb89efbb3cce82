/** A worker's figures as Micrometer meters. It uses only {@code collectives}. */
@NullMarked
package io.gradwire.metrics;

import org.jspecify.annotations.NullMarked;
