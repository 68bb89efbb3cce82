/**
 * The arithmetic and the transferable state of local updates. Nothing here starts a thread or makes
 * a group call, so a replica and the fault simulation run the same code.
 */
@NullMarked
package io.gradwire.training.internal.local;

import org.jspecify.annotations.NullMarked;
