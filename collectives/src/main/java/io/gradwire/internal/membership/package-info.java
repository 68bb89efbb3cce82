/**
 * Group membership: the coordinator, which admits workers and issues views, and the worker's client
 * of it. No tensor passes through the coordinator. This package uses the transport, {@code
 * settings}, {@code wire} and the checkpoint container, and knows nothing of rounds' data.
 */
@NullMarked
package io.gradwire.internal.membership;

import org.jspecify.annotations.NullMarked;
