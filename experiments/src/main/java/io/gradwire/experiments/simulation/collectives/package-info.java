/**
 * The fault simulation of collectives; start at {@link FaultSimulation}. It runs the real state
 * machines, codecs and exchanges of the workers and the coordinator on one thread, over the
 * simulated network and clock of the {@code world} package. A seed determines every choice, so a
 * failure can be replayed.
 */
@NullMarked
package io.gradwire.experiments.simulation.collectives;

import org.jspecify.annotations.NullMarked;
