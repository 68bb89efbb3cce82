/**
 * The logic of the soak test: what a worker computes, which faults are injected, and how the
 * results are checked. It starts no processes, and loads no framework, so that a worker starts
 * quickly.
 */
@NullMarked
package io.gradwire.workloads.internal.soak;

import org.jspecify.annotations.NullMarked;
