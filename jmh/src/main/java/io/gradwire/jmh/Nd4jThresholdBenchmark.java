package io.gradwire.jmh;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.dl4j.GradwireDl4j;
import java.util.Locale;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Level;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.TearDown;

/**
 * Benchmarks ND4J's {@code thresholdEncode} on one thread, as DL4J's gradient sharing calls it. The
 * untimed setup copies the gradient into ND4J's memory, and finds the threshold that passes exactly
 * 0.1%. So unlike {@code topk}, it neither adds to a residual nor searches for the threshold.
 */
public class Nd4jThresholdBenchmark extends AbstractBenchmark {
  private static final int HEADER_WORDS = 4;

  private final Kernels kernels = new KernelChoice("auto", 1).open();
  private final SparseVector largest = new SparseVector();
  private INDArray updates;
  private float threshold;

  @Setup
  public void open(GradientSource gradientSource) {
    updates = Nd4j.create(DataType.FLOAT, gradientSource.length);
    Nd4j.getEnvironment().setMaxThreads(1);
    Nd4j.getEnvironment().setMaxMasterThreads(1);
  }

  /** The op subtracts what it sends, so each call needs a fresh gradient. */
  @Setup(Level.Invocation)
  public void load(GradientSource gradientSource) {
    Tensor gradient = gradientSource.next();
    kernels.select(gradient, (gradientSource.length + 999) / 1000, 0, largest);
    threshold = Float.MAX_VALUE;
    for (int i = 0; i < largest.size(); i++) {
      threshold = Math.min(threshold, Math.abs(largest.value(i)));
    }
    kernels.copy(gradient, GradwireDl4j.tensor(updates));
  }

  @TearDown
  public void close() {
    updates.close();
    kernels.close();
  }

  @Benchmark
  public long thresholdEncode() {
    try (INDArray encoded = Nd4j.getExecutioner().thresholdEncode(updates, threshold)) {
      long sent = encoded == null ? 0 : encoded.length() - HEADER_WORDS;
      // Ties can add a few entries. The op sends nothing unless at least two pass.
      if (largest.size() > 1 && (sent < largest.size() || sent > 2L * largest.size())) {
        throw new IllegalStateException(
            String.format(
                Locale.ROOT, "thresholdEncode sent %d entries, not %d", sent, largest.size()));
      }
      return sent;
    }
  }
}
