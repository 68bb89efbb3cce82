/**
 * The entry point of the {@code gradwire} command. The packages below hold the commands that
 * operators run, which need no training framework. The experiments add their own commands through
 * {@link CommandProvider}. None of this is an API.
 */
@NullMarked
package io.gradwire.cli;

import org.jspecify.annotations.NullMarked;
