/**
 * Runs one stage of a model that is split over workers: the schedule of micro-batches, the groups
 * that tie stages and replicas together, and their checkpoints. A framework supplies a {@code
 * Stage}.
 */
@NullMarked
package io.gradwire.training.internal.pipeline;

import org.jspecify.annotations.NullMarked;
