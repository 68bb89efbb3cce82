/**
 * Runs a group of workers as a Spark barrier stage. On the driver, a {@link BarrierJob} waits for
 * task slots with a {@link TaskSlotCheck}, and makes one {@link BarrierAttempt} after another, each
 * with its own {@link SparkAttemptCoordinator}. Each task is a {@link SparkTrainingTask}, which
 * returns a result or a {@link SparkAttemptFailure}. It uses the collectives module, and no codecs
 * or training frameworks.
 */
@NullMarked
package io.gradwire.spark.internal;

import org.jspecify.annotations.NullMarked;
