/**
 * One worker's training loop and its measurements; start at {@link TrainingRun}. It trains any
 * {@link TrainableModel}, and knows nothing of flags.
 */
@NullMarked
package io.gradwire.experiments.train.run;

import org.jspecify.annotations.NullMarked;
