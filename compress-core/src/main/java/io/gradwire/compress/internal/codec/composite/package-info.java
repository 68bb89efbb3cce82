/**
 * The codecs that divide a layout's parts among sub-codecs: per-layer rules, PowerSGD and users'
 * custom codecs. The last two leave the parts that they do not compress to the codec {@code none}.
 */
@NullMarked
package io.gradwire.compress.internal.codec.composite;

import org.jspecify.annotations.NullMarked;
