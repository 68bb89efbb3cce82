/**
 * The immutable settings that a tensor's clients and servers agree on: its layout and ranges,
 * codecs, consistency mode and update rule. It does no I/O.
 */
@NullMarked
package io.gradwire.server.internal.config;

import org.jspecify.annotations.NullMarked;
