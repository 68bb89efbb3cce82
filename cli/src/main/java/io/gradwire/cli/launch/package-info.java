/**
 * Runs a job on this machine, for {@code launch} and for every command that takes {@code
 * --workers}. Start at {@link LocalJobLauncher}, which starts the coordinator, the servers and the
 * workers, and restarts those that fail.
 */
@NullMarked
package io.gradwire.cli.launch;

import org.jspecify.annotations.NullMarked;
