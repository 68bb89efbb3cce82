/**
 * Data-parallel training over any framework. An adapter describes its model as a {@link
 * io.gradwire.training.internal.Learner}, and tells a {@link
 * io.gradwire.training.internal.SteppedReplica} of batches and epochs.
 */
@NullMarked
package io.gradwire.training.internal;

import org.jspecify.annotations.NullMarked;
