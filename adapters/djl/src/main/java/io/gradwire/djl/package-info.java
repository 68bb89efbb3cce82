/** Distributed training for the Deep Java Library. It knows nothing of codecs or sockets. */
@NullMarked
package io.gradwire.djl;

import org.jspecify.annotations.NullMarked;
