/**
 * The {@code bench accuracy} command, which trains many workers as threads of one JVM. It tunes
 * dense training, compares specs with it, stores each run's result in a folder, and plots them.
 */
@NullMarked
package io.gradwire.experiments.bench.accuracy;

import org.jspecify.annotations.NullMarked;
