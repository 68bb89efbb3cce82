/**
 * The {@code bench} commands. Each has a class that parses its flags and prints its table, and one
 * that takes the timing. They use no training framework.
 */
@NullMarked
package io.gradwire.experiments.bench;

import org.jspecify.annotations.NullMarked;
