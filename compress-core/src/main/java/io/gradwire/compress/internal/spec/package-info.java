/** The grammar of specs, {@code name[:key=value,...]}. It knows no codec. */
@NullMarked
package io.gradwire.compress.internal.spec;

import org.jspecify.annotations.NullMarked;
