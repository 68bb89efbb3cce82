/**
 * The training runs and benchmarks behind the commands. It may use the library and its framework
 * adapters, and knows nothing of flags.
 */
@NullMarked
package io.gradwire.workloads.internal;

import org.jspecify.annotations.NullMarked;
