/** The meters, and the port that serves them. */
@NullMarked
package io.gradwire.metrics.internal;

import org.jspecify.annotations.NullMarked;
