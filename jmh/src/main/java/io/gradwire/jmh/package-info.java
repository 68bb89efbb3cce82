/** Microbenchmarks of the codecs and their kernels, each beside a plain copy. Not a library. */
@NullMarked
package io.gradwire.jmh;

import org.jspecify.annotations.NullMarked;
