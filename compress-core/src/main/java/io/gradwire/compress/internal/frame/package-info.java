/** The bytes of a frame: their storage and the header. Uses only the public types. */
@NullMarked
package io.gradwire.compress.internal.frame;

import org.jspecify.annotations.NullMarked;
