/**
 * The one way in which replicas, local updates, shards and pipelines save and resume. Each supplies
 * its {@code CheckpointContents} to a {@code GroupCheckpointer}.
 *
 * <p>The rules for which checkpoint a job resumes from ({@code CheckpointInventory}) and which ones
 * a save deletes ({@code CheckpointRetention}) make no group call, so the fault simulation runs the
 * same code. It may use the agreement package, and knows no model.
 */
@NullMarked
package io.gradwire.training.internal.checkpoint;

import org.jspecify.annotations.NullMarked;
