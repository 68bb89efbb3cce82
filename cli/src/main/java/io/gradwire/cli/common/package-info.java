/**
 * The flags, checks of flags and JSON output that many commands share. It uses no other package of
 * the command.
 */
@NullMarked
package io.gradwire.cli.common;

import org.jspecify.annotations.NullMarked;
