/**
 * The commands that train demo models, measure the library and test it under faults. Each command
 * has a package below, and {@link ExperimentCommands} adds them all to {@code gradwire}. They may
 * use every module and the training frameworks. None of this is an API.
 */
@NullMarked
package io.gradwire.experiments;

import org.jspecify.annotations.NullMarked;
