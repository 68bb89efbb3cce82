/**
 * The simulated job of collectives; start at {@link SimCollectivesJob}. It runs the real state
 * machines, codecs and exchanges of the workers and the coordinator on one thread. A seed
 * determines every choice, so a failure can be replayed.
 */
@NullMarked
package io.gradwire.experiments.simulation.collectives;

import org.jspecify.annotations.NullMarked;
