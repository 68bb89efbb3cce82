package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.RoundContribution;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Averages the chunks of a reducer's tensor in a {@link DenseExchange}. The gradients come first
 * and get the weighted mean. The statistics follow and get the plain mean.
 */
final class WeightedMean implements DenseExchange.Combiner {
  private final Kernels kernels;
  private final long gradientLength;
  private final RoundTimer timer;
  private @Nullable SumCoefficients coefficients;

  WeightedMean(Kernels kernels, long gradientLength, RoundTimer timer) {
    this.kernels = kernels;
    this.gradientLength = gradientLength;
    this.timer = timer;
  }

  @Override
  public void prepare(List<RoundContribution> contributions) {
    coefficients = RoundContribution.coefficients(contributions);
  }

  @Override
  public void combine(long offset, List<Tensor> addends, Tensor out) {
    long boundary = Math.max(0, Math.min(out.length(), gradientLength - offset));
    timer.timeDecode(
        () -> {
          if (boundary == out.length()) {
            kernels.sum(addends, requireNonNull(coefficients), out);
          } else {
            sum(addends, requireNonNull(coefficients), out, 0, boundary);
            sum(
                addends,
                SumCoefficients.mean(addends.size()),
                out,
                boundary,
                out.length() - boundary);
          }
        });
  }

  private void sum(
      List<Tensor> addends, SumCoefficients coefficients, Tensor out, long offset, long length) {
    kernels.sum(
        addends.stream().map(addend -> addend.slice(offset, length)).toList(),
        coefficients,
        out.slice(offset, length));
  }
}
