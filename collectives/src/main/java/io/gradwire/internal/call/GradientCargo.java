package io.gradwire.internal.call;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.Pieces;
import io.gradwire.compress.internal.codec.Routing;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.internal.exchange.Cargo;
import io.gradwire.internal.exchange.Costs;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Route;
import io.gradwire.internal.exchange.Seating;
import java.util.List;
import java.util.stream.IntStream;

/** One gradient of a reducer as the payload of a {@link RoutedExchange}. Each merged sum is the weighted mean of its addends. */
final class GradientCargo implements Cargo {
  private final Pieces pieces;
  private final Tensor gradient;
  private final long step;
  private final Outcome outcome;
  private final boolean lossless;
  private final long usualBytes;
  private final double ownShare;
  private final Stopwatch watch;
  private double divisor;

  GradientCargo(
      Pieces pieces,
      Tensor gradient,
      long step,
      Outcome outcome,
      boolean lossless,
      double ownShare,
      Stopwatch watch) {
    this.pieces = pieces;
    this.gradient = gradient;
    this.step = step;
    this.outcome = outcome;
    this.lossless = lossless;
    this.ownShare = ownShare;
    this.watch = watch;
    usualBytes = pieces.usualBytes(step, gradient.dataType());
  }

  @Override
  public Outcome outcome() {
    return outcome;
  }

  /** Returns whether a chunk is gathered or goes through an owner. */
  Routing way(int piece, Seating seating) {
    return Costs.choose(pieces.routing(piece), usualBytes, seating.sites(), lossless);
  }

  @Override
  public List<Route> routes(Seating seating) {
    return IntStream.range(0, pieces.count())
        .mapToObj(piece -> Route.allToAll(piece, way(piece, seating), pieces.after(piece)))
        .toList();
  }

  @Override
  public long maxBytes(long piece) {
    return pieces.maxBytes((int) piece, step);
  }

  @Override
  public void encode(long piece, PagedFrame out) {
    watch.encoding(() -> pieces.encode((int) piece, out));
    watch.encoded(out.size());
  }

  private Weights weights(long piece, List<Term> terms, double total) {
    return pieces.isStatistic((int) piece)
        ? Weights.mean(terms.stream().mapToDouble(Term::count).toArray(), Share.count(terms))
        : Share.mean(terms, total);
  }

  @Override
  public void merge(long piece, List<Term> terms, PagedFrame out) {
    double total = Share.total(terms);
    // If this rank has had no weight yet, assume that it will have about the same as the others.
    float worth =
        ownShare > 0 ? (float) Math.max(1e-6, Math.min(1e6, total / ownShare)) : Share.count(terms);
    watch.decoding(
        () ->
            pieces.merge(
                (int) piece, Share.frames(terms), weights(piece, terms, total), worth, out));
  }

  @Override
  public void agreed(List<Offer> offers) {
    divisor = Share.divisor(offers);
  }

  /** The reducer itself clears the gradient after a round without contributors. */
  @Override
  public void deliver(long piece, List<Term> terms) {
    if (!terms.isEmpty()) {
      watch.decoding(
          () ->
              pieces.decodeAndSum(
                  (int) piece, Share.frames(terms), weights(piece, terms, divisor), gradient));
    }
  }
}
