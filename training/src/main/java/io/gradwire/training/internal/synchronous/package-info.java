/**
 * The strategy in which all workers apply the same mean gradient in every step, and the all-reduce
 * that computes it. The shard and server packages plug in other ways to get that mean. It may use
 * the replica, modelstate and checkpoint packages.
 */
@NullMarked
package io.gradwire.training.internal.synchronous;

import org.jspecify.annotations.NullMarked;
