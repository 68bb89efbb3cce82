/**
 * Starts and stops child processes, reads their output, and finds the ports and temporary folders
 * that they need. It knows nothing of jobs or ranks.
 */
@NullMarked
package io.gradwire.cli.process;

import org.jspecify.annotations.NullMarked;
