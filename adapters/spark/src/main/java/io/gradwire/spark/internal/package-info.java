/** Runs a group of workers as a Spark barrier stage. On the driver, a {@link Run} waits for task slots with a {@link Slots}, and makes one {@link Attempt} after another, each with its own {@link Rendezvous}. Each task is a {@link Worker}, which returns a result or an {@link Failure}. It uses the collectives module, and no codecs or training frameworks. */
@NullMarked
package io.gradwire.spark.internal;

import org.jspecify.annotations.NullMarked;
