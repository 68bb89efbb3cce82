/**
 * Decides which checkpoints a folder holds, which one a job resumes from, and which ones a save
 * deletes. Nothing here makes a group call, so training and the fault simulation run the same code.
 */
@NullMarked
package io.gradwire.training.internal.checkpoint;

import org.jspecify.annotations.NullMarked;
