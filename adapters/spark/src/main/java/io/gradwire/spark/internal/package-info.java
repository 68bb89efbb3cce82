/**
 * On the driver, a {@code Run} waits for {@code Slots} and makes one {@code Attempt} after another,
 * each with a {@code Rendezvous} of its own. Each task is a {@code Worker}, which sends back a
 * result or a {@code Failure}.
 */
@NullMarked
package io.gradwire.spark.internal;

import org.jspecify.annotations.NullMarked;
