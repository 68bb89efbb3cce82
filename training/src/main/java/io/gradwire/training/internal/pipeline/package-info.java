/**
 * Runs one stage of a model that is split over workers: the schedule of micro-batches, the groups
 * that connect stages and replicas, the loss and return of workers in an elastic job, and
 * checkpoints. A framework adapter supplies a {@code PipelineStage}. It may use the activation
 * channels, a synchronous replica and the checkpoint package.
 */
@NullMarked
package io.gradwire.training.internal.pipeline;

import org.jspecify.annotations.NullMarked;
