/**
 * The codecs that send every element: {@code none}, {@code lz4} and the quantizers. Each is a
 * stateless codec, and one stateful codec adds error feedback to any of them.
 */
@NullMarked
package io.gradwire.compress.internal.codec.elementwise;

import org.jspecify.annotations.NullMarked;
