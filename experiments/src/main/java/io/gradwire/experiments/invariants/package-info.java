/**
 * Checks rounds and checkpoints against the library's promises. The simulation of collectives and
 * the soak test both use it, so it has no clock, thread or I/O.
 */
@NullMarked
package io.gradwire.experiments.invariants;

import org.jspecify.annotations.NullMarked;
