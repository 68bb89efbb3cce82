/** Checked reading of what a peer sent, shared by membership and exchanges. */
@NullMarked
package io.gradwire.internal.wire;

import org.jspecify.annotations.NullMarked;
