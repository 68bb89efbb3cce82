/**
 * The {@code bench crowd} command, which loads one parameter server with many clients, kills and
 * restarts it, and checks that no push was lost or applied twice.
 */
@NullMarked
package io.gradwire.experiments.bench.crowd;

import org.jspecify.annotations.NullMarked;
