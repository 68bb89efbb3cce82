/**
 * The state that the replicas of a model keep equal, on top of a framework's {@code ModelAdapter}:
 * weights, optimizer, hyperparameters, counts and accumulated batches. It makes that state equal at
 * the start, and writes it to checkpoints. It may use the group package, and knows no strategy.
 */
@NullMarked
package io.gradwire.training.internal.model;

import org.jspecify.annotations.NullMarked;
