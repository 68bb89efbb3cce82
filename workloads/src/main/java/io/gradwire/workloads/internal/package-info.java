/** What the command line measures: training runs and all-reduce timings. It knows no flags. */
@NullMarked
package io.gradwire.workloads.internal;

import org.jspecify.annotations.NullMarked;
