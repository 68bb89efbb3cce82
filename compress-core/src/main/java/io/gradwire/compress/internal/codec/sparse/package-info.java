/**
 * The codecs that send only the largest elements, {@code topk} and {@code dgc}, and the bit codes
 * for their indexes and values.
 */
@NullMarked
package io.gradwire.compress.internal.codec.sparse;

import org.jspecify.annotations.NullMarked;
