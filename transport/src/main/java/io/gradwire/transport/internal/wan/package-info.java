/** A slow, far link in user space. It shapes bytes, and knows nothing of frames or sockets. */
@NullMarked
package io.gradwire.transport.internal.wan;

import org.jspecify.annotations.NullMarked;
