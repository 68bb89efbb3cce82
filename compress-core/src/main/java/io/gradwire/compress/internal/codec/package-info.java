/** The codecs, each written once over the kernels, and the specs that make them. */
@NullMarked
package io.gradwire.compress.internal.codec;

import org.jspecify.annotations.NullMarked;
