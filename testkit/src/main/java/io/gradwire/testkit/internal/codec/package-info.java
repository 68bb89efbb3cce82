/**
 * Runs the codecs of a whole group without a network, for the contract suite and the fuzzers. It
 * uses only compress-core.
 */
@NullMarked
package io.gradwire.testkit.internal.codec;

import org.jspecify.annotations.NullMarked;
