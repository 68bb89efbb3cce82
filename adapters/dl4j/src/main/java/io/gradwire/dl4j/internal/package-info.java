/**
 * Adapts DL4J 1.0.0-M2.1 models to the replicas and pipelines of the training module: the hooks
 * into a model, and DL4J's update split around the reduction. It uses no codecs or sockets.
 */
@NullMarked
package io.gradwire.dl4j.internal;

import org.jspecify.annotations.NullMarked;
