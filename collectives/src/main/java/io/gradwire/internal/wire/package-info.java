/** What all the protocols share: the network as they see it, and checked reading of its bytes. */
@NullMarked
package io.gradwire.internal.wire;

import org.jspecify.annotations.NullMarked;
