package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SplitMix;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Cargo;
import io.gradwire.internal.exchange.Exchange;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.exchange.RoutedExchange;
import io.gradwire.internal.exchange.Seating;
import io.gradwire.internal.exchange.Shelf;
import io.gradwire.internal.watch.Effort;
import java.util.Collections;
import java.util.List;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/** The base class of the collectives that keep no state between rounds. Each is its own payload for a {@link RoutedExchange}. */
public abstract sealed class SingleCall implements Collective<Round>, Cargo
    permits AllReduce, AllGather, AllToAll, ReduceScatter {
  final Caller caller;
  final Coder coder;
  final Stopwatch watch = new Stopwatch();
  private UnaryOperator<Call> more = UnaryOperator.identity();
  private @Nullable RoutedExchange attempt;
  private long round;

  SingleCall(Caller caller) {
    this.caller = caller;
    coder = caller.coder();
  }

  /** Makes the ranks also agree on the facts that {@code facts} adds. */
  public final SingleCall agreeing(UnaryOperator<Call> facts) {
    more = facts;
    return this;
  }

  /** Returns this worker's contribution, which is used unless its tensor is stale. */
  Offer offer() {
    return Offer.plain(0);
  }

  /** See {@link Operation#maxResultBytes}. */
  long maxResultBytes() {
    return 0;
  }

  @Override
  public final Operation prepare(boolean stale) {
    return new Operation(
        more.apply(door()),
        door(),
        null,
        stale ? Offer.STALE : offer(),
        maxResultBytes(),
        this::exchange);
  }

  Exchange exchange(Seating seating, long number, Shelf shelf) {
    round = number;
    attempt = new RoutedExchange(seating, shelf, this);
    return attempt;
  }

  /** Seeds this call's stochastic rounding. */
  long seed() {
    return round;
  }

  /** Returns a seed for stochastic rounding that differs between any two encodings in a job. */
  final long counter(long piece, boolean merged) {
    return SplitMix.at(SplitMix.at(seed(), caller.rank()), 2 * piece + (merged ? 1 : 0));
  }

  final void encode(long piece, Tensor input, @Nullable Tensor residual, PagedFrame out) {
    watch.encoding(() -> coder.codec.encode(input, 1, residual, counter(piece, false), out));
    watch.encoded(input, out.size());
  }

  /** Writes the part of the result that the exchange has not delivered yet. */
  void complete(Result result) {
    requireNonNull(attempt).complete(result);
  }

  /** Zeroes the outputs of the ranks that are not in the round's view. */
  final void clearAbsent(Result result, List<Tensor> outputs) {
    for (int rank = 0; rank < outputs.size(); rank++) {
      if (Collections.binarySearch(result.ranks(), rank) < 0) {
        coder.kernels.clear(outputs.get(rank));
      }
    }
  }

  @Override
  public final Round finish(Result result, long bytesSent) {
    complete(result);
    return watch.finish(result, result.joined(), bytesSent);
  }

  @Override
  public final Effort effort() {
    return watch.effort();
  }
}
