package io.gradwire.internal.call;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.compress.internal.codec.DenseSpec;
import io.gradwire.compress.internal.codec.FrameCodec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.Pieces;
import io.gradwire.compress.internal.codec.Routing;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.Bundle;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Cargo;
import io.gradwire.internal.exchange.Costs;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.Exchange;
import io.gradwire.internal.exchange.FrameExchange;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.exchange.Rounds;
import io.gradwire.internal.exchange.RoutedExchange;
import io.gradwire.internal.exchange.Seating;
import io.gradwire.internal.exchange.Shelf;
import java.util.List;
import java.util.Locale;
import java.util.SortedMap;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Averages a reducer's gradients: encodes each one, chooses the exchange for it, and decodes the result. {@link Reduction} and {@link Flush} use it.
 * <ul>
 * <li>If the codec makes one frame per step, the frames are gathered, unless owners are cheaper or there are sites.
 * <li>If, without sites, that would send more than a dense all-reduce, each rank decodes its own frame and the results go through a dense all-reduce. So does the spec {@code none}.
 * <li>Everything else goes through a {@link RoutedExchange} in chunks.
 * </ul>
 */
final class Averaging {
  final Layout layout;
  final CodecSpec spec;
  final FrameCodec codec;

  /** Whether gradients are sent as they are, without being encoded into a frame. */
  private final boolean uncompressed;

  /** See {@link Share#defers}. */
  private final boolean defers;

  private final Pieces pieces;
  private final Kernels kernels;
  private final int rank;
  private final PartView compressed;
  private final PartView gradients;
  private final PartView statistics;
  private final PartView frozen;
  private final long maxResultBytes;

  Averaging(Layout layout, Compression compression, KernelChoice choice, int rank, int worldSize) {
    this.layout = layout;
    this.rank = rank;
    spec = CodecSpec.parse(compression.toString());
    uncompressed = spec instanceof DenseSpec;
    codec = spec.codec(layout, choice);
    pieces = codec.pieces(worldSize);
    kernels = choice.open();
    defers = Share.defers(spec);
    compressed = PartView.of(layout, Layout.Kind.COMPRESSED);
    gradients = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    statistics = PartView.of(layout, Layout.Kind.STATISTIC);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    long termBytes =
        IntStream.range(0, pieces.count()).mapToLong(piece -> pieces.maxBytes(piece, 0)).sum();
    // N-1 frames are gathered only if they total at most two tensors, or a small fixed allowance.
    maxResultBytes =
        Math.max(
            4 * Float.BYTES * layout.length() + (1 << 20),
            Bundle.maxBytes(pieces.count(), termBytes, worldSize));
  }

  /** See {@link Operation#maxResultBytes}. */
  long maxResultBytes() {
    return maxResultBytes;
  }

  /** Adds this step's frame size, which changes during a warm-up, to what the ranks must agree on. */
  Call describe(Call call, long step) {
    return call.with(
        "frames of up to "
            + pieces.usualBytes(step, DataType.FLOAT32)
            + " bytes at this point of the warm-up",
        "restore a checkpoint of the same step on every rank");
  }

  /** One gradient's way through a round, from the check for NaN to the decoded mean. */
  final class Pass {
    private final Tensor gradient;
    private final long step;
    private final Stopwatch watch;
    private Offer offer = Offer.STALE;
    private @Nullable Frame frame;
    private @Nullable RoutedExchange routed;

    Pass(Tensor gradient, long step, Stopwatch watch) {
      this.gradient = gradient;
      this.step = step;
      this.watch = watch;
    }

    Offer offer() {
      return offer;
    }

    /** Compresses the gradient. This happens once, however often the round is retried. */
    void contribute(double weight, double share, int sharers) {
      if (weight == 0) {
        offer = new Offer(Offer.Status.NO_WEIGHT, 0, share, 0);
        return;
      }
      try {
        frame =
            pieces.begin(gradient, new Pieces.Turn(step, (float) (weight / share), sharers, rank));
        offer =
            new Offer(Offer.Status.CONTRIBUTES, weight, share, frame == null ? 0 : frame.size());
      } catch (NonFiniteException e) {
        offer = Offer.NOT_FINITE;
      }
    }

    /** Returns the factor of this gradient's frame in the mean; see {@link Share}. */
    double share(double weight, Share recent) {
      return defers
          ? recent.of(
              weight,
              () ->
                  Share.isMostlyResidual(codec.residualSquares(), compressed.in(gradient), kernels))
          : weight;
    }

    private Tensor whole() {
      return Tensor.concat(List.of(gradients.in(gradient), statistics.in(gradient)));
    }

    private long denseBytes() {
      return (gradients.length() + statistics.length()) * gradient.dataType().bytes();
    }

    /** Chooses the exchange from bounds that every rank knows, so that all choose the same. */
    Exchange exchange(Seating seating, long unusedRound, Shelf shelf) {
      pieces.attempt(step, rank, gradient.dataType());
      int members = seating.members();
      GradientCargo cargo = cargo();
      boolean streams = uncompressed && !seating.hasSites();
      if (pieces.isFramed() && !seating.hasSites()) {
        long maxBytes = codec.maxFrameBytes(step);
        Routing way = pieces.count() == 0 ? Routing.GATHER : cargo.way(0, seating);
        streams =
            Costs.bytesSent(way, maxBytes, members)
                > DenseExchange.bytesSent(denseBytes(), members);
        if (!streams && way != Routing.OWNERS) {
          return new FrameExchange(seating.self(), members, shelf, frame, maxBytes);
        }
      }
      if (!streams) {
        routed = new RoutedExchange(seating, shelf, cargo);
        return routed;
      }
      Frame own = frame;
      if (own != null) {
        watch.decoding(() -> codec.decompress(own, gradient));
      }
      return new DenseExchange(
          seating.self(),
          members,
          shelf,
          whole(),
          kernels,
          new WeightedMean(kernels, gradients.length(), watch));
    }

    private GradientCargo cargo() {
      // An uncompressed gradient has no frame, so it must stay intact for a retry that streams it.
      Cargo.Outcome outcome = uncompressed ? Cargo.Outcome.SHARED_AT_THE_END : Cargo.Outcome.SHARED;
      return new GradientCargo(
          pieces, gradient, step, outcome, !codec.carriesOver(), offer.share(), watch);
    }

    /** Decodes the result and commits the codec's state, once the round has taken effect. */
    void finish(String title, Result result) {
      decode(title, result);
      pieces.commit();
    }

    /** Decodes the result of a round that this worker did not take part in. */
    void replay(String title, Result result) {
      pieces.attempt(step, rank, gradient.dataType());
      decode(title, result);
    }

    private void decode(String title, Result result) {
      if (!result.hasContributors()) {
        kernels.clear(gradient);
        return;
      }
      if (result.form() == Result.Form.FRAMES) {
        watch.decoding(() -> sum(title, result));
        return;
      }
      if (result.form() == Result.Form.DENSE) {
        watch.decoding(() -> result.copyTo(whole(), kernels));
      } else if (routed == null) {
        Bundle.deliver(result, cargo());
      } else {
        routed.complete(result);
      }
      kernels.clear(frozen.in(gradient));
    }

    private void sum(String title, Result result) {
      SortedMap<Integer, Frame> terms = result.frames();
      try {
        codec.decodeAndSum(List.copyOf(terms.values()), Share.weights(result.offers()), gradient);
      } catch (CorruptTermException e) {
        throw Rounds.badFrame(
            String.format(
                Locale.ROOT,
                "%s round %d: rank %d",
                title,
                result.number(),
                List.copyOf(terms.keySet()).get(e.term())),
            e);
      }
    }

    /** See {@link Round#frameBytes}. */
    long frameBytes() {
      if (frame != null || !offer.contributes()) {
        return offer.frameBytes();
      }
      return uncompressed ? denseBytes() : watch.encodedBytes();
    }
  }

  void close() {
    codec.close();
    kernels.close();
  }
}
