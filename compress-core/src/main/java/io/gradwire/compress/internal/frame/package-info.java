/** The bytes of a frame: their storage, and the codes for indexes and values. */
@NullMarked
package io.gradwire.compress.internal.frame;

import org.jspecify.annotations.NullMarked;
