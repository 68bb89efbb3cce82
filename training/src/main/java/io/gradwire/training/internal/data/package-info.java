/**
 * Data assignment: which worker trains on which samples. {@code SampleSchedule} is the state
 * machine that all members run alike, and {@code SampleTracker} is one worker's place in it. The
 * package starts no thread and makes no group call, so the fault simulation runs the same code. It
 * may use the collectives, and knows no model.
 */
@NullMarked
package io.gradwire.training.internal.data;

import org.jspecify.annotations.NullMarked;
