/**
 * The one replica, which accumulates batches and counts epochs, and the interface of the strategy
 * that makes its steps. It may use the modelstate and checkpoint packages, and knows no particular
 * strategy.
 */
@NullMarked
package io.gradwire.training.internal.replica;

import org.jspecify.annotations.NullMarked;
