/**
 * The {@code simulate} command, and the runner of a schedule; start at {@link FaultSimulation}. The
 * packages below hold the simulated world, and the jobs of collectives and of parameter servers
 * that run on it.
 */
@NullMarked
package io.gradwire.experiments.simulation;

import org.jspecify.annotations.NullMarked;
