/**
 * Tunes sending from measurements: the size of send queues, the number of stripes, and equal rates
 * for connections that share a link. It knows nothing of frames or channels.
 */
@NullMarked
package io.gradwire.transport.internal.pacing;

import org.jspecify.annotations.NullMarked;
