/**
 * What a tensor's clients and servers agree on: its layout and ranges, its codecs, its consistency
 * and its update rule. Values only.
 */
@NullMarked
package io.gradwire.server.internal.terms;

import org.jspecify.annotations.NullMarked;
