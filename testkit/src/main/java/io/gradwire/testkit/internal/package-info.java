/**
 * The fault simulation. It runs the workers' and the coordinator's own state machines, codecs and
 * exchanges on one thread, over a modelled network and clock. A seed fixes every choice, so a
 * failure can be replayed.
 */
@NullMarked
package io.gradwire.testkit.internal;

import org.jspecify.annotations.NullMarked;
