/** A DJL 0.36 block and its optimizer as a learner, and the hooks into DJL's trainer. */
@NullMarked
package io.gradwire.djl.internal;

import org.jspecify.annotations.NullMarked;
