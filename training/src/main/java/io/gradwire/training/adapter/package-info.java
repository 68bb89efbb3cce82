/**
 * The interface between gradwire and a training framework. An adapter exposes a model as a {@link
 * io.gradwire.training.adapter.ModelAdapter}, opens a {@link
 * io.gradwire.training.adapter.ReplicaDriver} on it, and reports each batch to that. The other
 * types are optional: they add changing hyperparameters, {@code dgc} with momentum, sharding and
 * pipelines. The adapters for DL4J and DJL use nothing else.
 */
@NullMarked
package io.gradwire.training.adapter;

import org.jspecify.annotations.NullMarked;
