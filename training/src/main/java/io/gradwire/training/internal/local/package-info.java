/**
 * The arithmetic of local updates, with no thread or call of its own, so that a replica and the
 * fault simulation run the same code.
 */
@NullMarked
package io.gradwire.training.internal.local;

import org.jspecify.annotations.NullMarked;
