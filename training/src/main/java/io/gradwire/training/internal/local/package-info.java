/**
 * Local updates: each worker runs its own optimizer, and the workers exchange the changes of their
 * weights. It may use the replica, modelstate and checkpoint packages.
 *
 * <ul>
 *   <li>The method: {@code LocalSgdSettings} derives its options, {@code LocalProgress} and {@code
 *       OuterOptimizer} have its arithmetic, and {@code LocalSgdProgressSketch} decides how a flush
 *       merges. Like {@code LocalSgdJoinerState}, they start no thread and make no group call, so
 *       the fault simulation runs the same code.
 *   <li>{@code LocalSgdWorkerWeights} applies that arithmetic to the framework's weights.
 *   <li>{@code LocalSgd} decides when to exchange, and runs the flush, the barrier and the
 *       checkpoint.
 *   <li>{@code LocalSgdStrategy} and {@code DefaultLocalUpdates} report the steps of a replica, or
 *       of plain tensors.
 * </ul>
 */
@NullMarked
package io.gradwire.training.internal.local;

import org.jspecify.annotations.NullMarked;
