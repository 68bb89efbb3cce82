/**
 * The implementation of training. {@code ReplicaFactory} chooses a strategy, and the packages below
 * hold the rest. From the top down:
 *
 * <ul>
 *   <li>{@code job}: the one call that trains, saves and exports
 *   <li>{@code pipeline} and {@code activation}: a model that is split into stages
 *   <li>{@code shard}, {@code synchronous} and {@code local}: the ways to synchronize
 *   <li>{@code replica}: the one replica, and the interface of its strategies
 *   <li>{@code modelstate}: the state that replicas keep equal
 *   <li>{@code data}: which worker trains on which samples
 *   <li>{@code checkpoint}: saving and resuming together
 *   <li>{@code agreement}: gathering messages, hashes and errors
 * </ul>
 */
@NullMarked
package io.gradwire.training.internal;

import org.jspecify.annotations.NullMarked;
