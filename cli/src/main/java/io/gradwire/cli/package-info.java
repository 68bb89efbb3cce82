/**
 * The {@code gradwire} command: flags, child processes and reports. It may use the library modules
 * and the workloads, and is not a library itself.
 */
@NullMarked
package io.gradwire.cli;

import org.jspecify.annotations.NullMarked;
