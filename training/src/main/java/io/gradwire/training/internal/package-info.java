/**
 * Data-parallel training for any framework: replicas, the ways to synchronize them, and their
 * checkpoints. An adapter exposes its model as a {@link io.gradwire.training.adapter.ModelAdapter},
 * and reports batches and epochs to a {@link io.gradwire.training.adapter.ReplicaDriver}. It may
 * use the collectives and the parameter-server client, but no framework.
 */
@NullMarked
package io.gradwire.training.internal;

import org.jspecify.annotations.NullMarked;
