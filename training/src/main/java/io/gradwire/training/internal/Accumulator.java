package io.gradwire.training.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The running mean of the gradients of a round's batches so far. */
final class Accumulator {
  private final Kernels kernels;
  private @Nullable Tensor mean;
  private double examples;
  private int batches;

  Accumulator(Kernels kernels) {
    this.kernels = kernels;
  }

  int batches() {
    return batches;
  }

  /** Keeps a batch's gradient for later. */
  void add(Tensor gradient, double batchExamples) {
    if (mean == null) {
      mean = kernels.allocate(gradient.length());
    }
    merge(gradient, batchExamples, mean);
    examples += batchExamples;
    batches++;
  }

  /**
   * Overwrites the gradient, of a last batch or of none, with the mean over all batches, and
   * forgets them. Returns their examples.
   */
  double drainInto(Tensor gradient, double batchExamples) {
    double total = examples + batchExamples;
    if (batches > 0) {
      merge(gradient, batchExamples, gradient);
    }
    examples = 0;
    batches = 0;
    return total;
  }

  private void merge(Tensor gradient, double batchExamples, Tensor out) {
    Tensor held = requireNonNull(mean);
    if (batches == 0 || batchExamples == 0) {
      kernels.copy(batches == 0 ? gradient : held, out);
    } else {
      kernels.sum(
          List.of(held, gradient),
          Weights.mean(new double[] {examples, batchExamples}, examples + batchExamples),
          out);
    }
  }
}
