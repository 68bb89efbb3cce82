package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.Offer;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Averages the chunks of a reducer's tensor in a {@link DenseExchange}. The gradients come first and get the weighted mean. The statistics follow and get the plain mean. */
final class WeightedMean implements DenseExchange.Combiner {
  private final Kernels kernels;
  private final long gradientLength;
  private final Stopwatch watch;
  private @Nullable Weights weights;

  WeightedMean(Kernels kernels, long gradientLength, Stopwatch watch) {
    this.kernels = kernels;
    this.gradientLength = gradientLength;
    this.watch = watch;
  }

  @Override
  public void prepare(List<Offer> offers) {
    weights = Share.weights(offers);
  }

  @Override
  public void combine(long offset, List<Tensor> terms, Tensor out) {
    long boundary = Math.max(0, Math.min(out.length(), gradientLength - offset));
    watch.decoding(
        () -> {
          if (boundary == out.length()) {
            kernels.sum(terms, requireNonNull(weights), out);
          } else {
            sum(terms, requireNonNull(weights), out, 0, boundary);
            sum(terms, Weights.mean(terms.size()), out, boundary, out.length() - boundary);
          }
        });
  }

  private void sum(List<Tensor> terms, Weights factors, Tensor out, long offset, long length) {
    kernels.sum(
        terms.stream().map(term -> term.slice(offset, length)).toList(),
        factors,
        out.slice(offset, length));
  }
}
