/**
 * Measures the path between a machine and a job, for {@code gradwire doctor}: both ends of a probe,
 * and its messages. This package may use {@code settings}, {@code wire} and the transport.
 */
@NullMarked
package io.gradwire.internal.probe;

import org.jspecify.annotations.NullMarked;
