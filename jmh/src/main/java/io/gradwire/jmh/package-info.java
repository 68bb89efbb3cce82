/**
 * Microbenchmarks of the codecs and their kernels, with a plain array copy as the baseline. No
 * other module depends on them.
 */
@NullMarked
package io.gradwire.jmh;

import org.jspecify.annotations.NullMarked;
