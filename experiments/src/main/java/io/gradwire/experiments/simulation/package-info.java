/**
 * The {@code simulate} command. The packages below hold the seeded fault simulations of collectives
 * and of parameter servers, and the simulated world that both run on.
 */
@NullMarked
package io.gradwire.experiments.simulation;

import org.jspecify.annotations.NullMarked;
