/**
 * Shares a worker's real link evenly among its far connections. It goes by what TCP has measured,
 * and knows nothing of frames or channels.
 */
@NullMarked
package io.gradwire.transport.internal.pacing;

import org.jspecify.annotations.NullMarked;
