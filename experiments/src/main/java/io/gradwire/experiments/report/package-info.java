/**
 * Gathers the workers' measurements for a report, and draws progress bars. Training runs and
 * benchmarks share it.
 */
@NullMarked
package io.gradwire.experiments.report;

import org.jspecify.annotations.NullMarked;
