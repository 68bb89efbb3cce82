/**
 * The soak test without its processes: what a worker computes, which faults strike, and how the
 * results are judged. It loads no framework, so that a worker starts quickly.
 */
@NullMarked
package io.gradwire.workloads.internal.soak;

import org.jspecify.annotations.NullMarked;
