/**
 * What all the protocols share: their interface to the network, checked reading of messages, redial
 * backoff, and spooling of large frames. This package may use {@code settings}, {@code telemetry},
 * compress-core and the transport.
 */
@NullMarked
package io.gradwire.internal.wire;

import org.jspecify.annotations.NullMarked;
