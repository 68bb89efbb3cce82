package io.gradwire.experiments.model;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.DataType;
import ai.djl.training.loss.Loss;

/**
 * The mean cross-entropy of the next byte, in nats. It can also count correct predictions, because
 * in a pipeline only the loss sees the logits.
 */
final class NextByteLoss extends Loss {
  private boolean counting;
  private long correct;

  NextByteLoss() {
    super("next byte");
  }

  @Override
  public NDArray evaluate(NDList labels, NDList predictions) {
    NDArray logits = predictions.singletonOrThrow();
    NDArray next = labels.singletonOrThrow();
    if (counting) {
      correct += logits.argMax(2).eq(next).toType(DataType.INT64, false).sum().getLong();
    }
    return logits.logSoftmax(2).gather(next.expandDims(2), 2).mean().neg();
  }

  /** Runs {@code test}, and returns how many bytes its evaluations predicted correctly. */
  long countCorrectDuring(Runnable test) {
    correct = 0;
    counting = true;
    try {
      test.run();
    } finally {
      counting = false;
    }
    return correct;
  }
}
