/**
 * Emulates the bandwidth and latency of a wide-area link in user space. It delays buffers, and
 * knows nothing of frames or sockets.
 */
@NullMarked
package io.gradwire.transport.internal.emulator;

import org.jspecify.annotations.NullMarked;
