/** Runs codecs as a group does, with no network, for the contract suite and the fuzzers. */
@NullMarked
package io.gradwire.testkit.internal.codec;

import org.jspecify.annotations.NullMarked;
