/**
 * The one call that trains a model: {@code TrainingJobRunner} resumes, trains and saves, {@code
 * ModelExport} has one worker export the result, and {@code ShutdownHandover} reacts to SIGTERM. It
 * may use the replica package, and knows no framework.
 */
@NullMarked
package io.gradwire.training.internal.job;

import org.jspecify.annotations.NullMarked;
