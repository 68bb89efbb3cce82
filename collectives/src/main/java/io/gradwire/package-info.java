/**
 * Collectives and gradient reducers for a group of workers. Start at {@link
 * io.gradwire.Communicator}. Nothing here knows of models.
 */
@NullMarked
package io.gradwire;

import org.jspecify.annotations.NullMarked;
