/**
 * The {@code train} command: its flags, progress bar and report. It chooses a model and a data set,
 * and hands them to the {@code run} package.
 */
@NullMarked
package io.gradwire.experiments.train;

import org.jspecify.annotations.NullMarked;
