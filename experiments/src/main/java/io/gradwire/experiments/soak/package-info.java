/**
 * The {@code soak} command, which injects faults into real processes; start at {@link SoakCommand}.
 * It defines what a worker computes, which faults are injected, and how the results are checked. It
 * loads no framework, so that a worker starts quickly.
 */
@NullMarked
package io.gradwire.experiments.soak;

import org.jspecify.annotations.NullMarked;
