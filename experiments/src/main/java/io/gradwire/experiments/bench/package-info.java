/** The {@code bench} commands. They use no training framework. */
@NullMarked
package io.gradwire.experiments.bench;

import org.jspecify.annotations.NullMarked;
