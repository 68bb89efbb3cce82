/** Data-parallel training for Deeplearning4j. It knows nothing of codecs or sockets. */
@NullMarked
package io.gradwire.dl4j;

import org.jspecify.annotations.NullMarked;
