/**
 * Local updates: each worker runs its own optimizer, and the workers exchange the changes of their
 * weights. It may use the replica, modelstate and checkpoint packages.
 *
 * <p>{@code OuterOptimizer}, {@code LocalSgdState} and their messages start no thread and make no
 * group call, so the fault simulation runs the same code.
 */
@NullMarked
package io.gradwire.training.internal.local;

import org.jspecify.annotations.NullMarked;
