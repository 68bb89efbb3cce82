/**
 * The strategy in which all workers apply the same mean gradient in every step, and the all-reduce
 * that computes it. Sharding and the parameter servers subclass it to get that mean in other ways.
 * It may use the replica, modelstate and checkpoint packages.
 */
@NullMarked
package io.gradwire.training.internal.synchronous;

import org.jspecify.annotations.NullMarked;
