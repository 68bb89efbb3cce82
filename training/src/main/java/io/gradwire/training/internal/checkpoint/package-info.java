/**
 * Which checkpoints a folder holds, which one a job resumes from, and which ones a save deletes.
 * Nothing here makes a call of the group, so training and the fault simulation run the same code.
 */
@NullMarked
package io.gradwire.training.internal.checkpoint;

import org.jspecify.annotations.NullMarked;
