/**
 * Parsing of the spec grammar, {@code name[:key=value,...]}, and of name patterns. It uses only the
 * JDK and knows no codec.
 */
@NullMarked
package io.gradwire.compress.internal.spec;

import org.jspecify.annotations.NullMarked;
