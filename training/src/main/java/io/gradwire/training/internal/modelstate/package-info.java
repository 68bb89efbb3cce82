/**
 * The state that the replicas of a model keep equal, on top of a framework's {@code ModelAdapter}:
 * weights, optimizer, hyperparameters, counts and accumulated batches. It makes that state equal at
 * the start, and writes it to checkpoints. It may use the checkpoint package, and knows no
 * strategy.
 */
@NullMarked
package io.gradwire.training.internal.modelstate;

import org.jspecify.annotations.NullMarked;
