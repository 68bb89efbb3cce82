/**
 * The public API for collectives and gradient reducers in a group of workers. Start at {@link
 * io.gradwire.Communicator}. It uses the tensors and codecs of {@code io.gradwire.compress}, and
 * knows nothing of models.
 */
@NullMarked
package io.gradwire;

import org.jspecify.annotations.NullMarked;
