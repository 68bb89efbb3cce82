/**
 * The simulated clock, network and processes, and the faults that hit them. It implements the
 * transport's contract, and contains no protocol logic.
 */
@NullMarked
package io.gradwire.experiments.simulation.world;

import org.jspecify.annotations.NullMarked;
