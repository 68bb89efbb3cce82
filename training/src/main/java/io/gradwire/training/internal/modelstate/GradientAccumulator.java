package io.gradwire.training.internal.modelstate;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Gradient accumulation for a replica: the mean of the gradients of the batches since the last
 * round, weighted by their examples.
 */
public final class GradientAccumulator {
  private static final String MEAN = "replica/gradient";
  private static final String EXAMPLES = "replica/examples";

  private final Kernels kernels;
  private @Nullable Tensor mean;
  private double examples;

  GradientAccumulator(Kernels kernels) {
    this.kernels = kernels;
  }

  public void clear() {
    examples = 0;
  }

  public void save(CheckpointWriter out) {
    if (examples > 0) {
      out.put(MEAN, requireNonNull(mean)).put(EXAMPLES, Double.doubleToLongBits(examples));
    }
  }

  public void requireCompatible(CheckpointEntryReader in, long length) {
    if (in.has(MEAN)) {
      in.requireTensor(MEAN, length, DataType.FLOAT32);
      if (!(examplesIn(in) > 0 && examplesIn(in) <= RoundContributionMetadata.MAX_WEIGHT)) {
        throw in.error("its count of examples is impossible; restore another checkpoint");
      }
    }
  }

  private static double examplesIn(CheckpointEntryReader in) {
    return Double.longBitsToDouble(in.number(EXAMPLES));
  }

  /**
   * Adds the accumulated batches that a checkpoint holds. {@code scratch} has the gradient's
   * length.
   */
  public void add(CheckpointEntryReader in, Tensor scratch) {
    if (in.has(MEAN)) {
      Tensor saved =
          scratch.dataType() == DataType.FLOAT32
              ? scratch
              : SegmentedTensor.zeros(scratch.length());
      in.read(MEAN, saved);
      add(saved, examplesIn(in));
    }
  }

  /** Adds a batch's gradient to the mean. */
  void add(Tensor gradient, double batchExamples) {
    kernels.useDeviceOf(gradient);
    mean = mean == null ? kernels.allocate(gradient.length()) : kernels.moveToCurrentDevice(mean);
    merge(gradient, batchExamples, mean);
    examples += batchExamples;
  }

  /**
   * Overwrites {@code gradient} with the mean over the accumulated batches and its own batch, which
   * may have 0 examples, and clears the accumulator. Returns the total number of examples.
   */
  double drainInto(Tensor gradient, double batchExamples) {
    double total = examples + batchExamples;
    if (examples > 0) {
      merge(gradient, batchExamples, gradient);
    }
    examples = 0;
    return total;
  }

  private void merge(Tensor gradient, double batchExamples, Tensor out) {
    Tensor accumulated = requireNonNull(mean);
    if (examples == 0 || batchExamples == 0) {
      kernels.copy(examples == 0 ? gradient : accumulated, out);
    } else {
      kernels.sum(
          List.of(accumulated, gradient),
          SumCoefficients.mean(new double[] {examples, batchExamples}, examples + batchExamples),
          out);
    }
  }
}
