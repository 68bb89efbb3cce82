package io.gradwire.internal.group;

import io.gradwire.GradientReducer;
import io.gradwire.GroupLostException;
import io.gradwire.Round;
import io.gradwire.View;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.compress.internal.codec.FrameCodec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.SparseSpec;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.FrameExchange;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Rounds;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The one implementation of {@link GradientReducer}. A round gathers frames, unless that would send
 * more than a dense all-reduce; then each rank decodes its own frame and sends that through one.
 */
public final class Reducer implements GradientReducer {
  /** A loss scaler needs about half as many steps to come down from its first scale. */
  private static final int MAX_NOT_FINITE_IN_A_ROW = 32;

  private final String name;
  private final Layout layout;
  private final View view;
  private final Driver driver;
  private final Consumer<Reducer> onClose;
  private final Call call;
  private final Kernels kernels;

  /** Null for {@code none}, whose tensors stream without a frame. */
  private final @Nullable FrameCodec codec;

  private final PartView gradients;
  private final PartView statistics;
  private final PartView frozen;
  private final int[] notFiniteInARow;
  private List<PagedFrame> frames;
  private Share share = Share.NONE;
  private long steps;
  private boolean closed;

  /** What this rank brings to a round. */
  private record Contribution(Offer offer, @Nullable Frame frame) {}

  Reducer(
      String name,
      Layout layout,
      Compression compression,
      KernelChoice choice,
      View view,
      Driver driver,
      Consumer<Reducer> onClose) {
    this.name = name;
    this.layout = layout;
    this.view = view;
    this.driver = driver;
    this.onClose = onClose;
    codec =
        CodecSpec.parse(compression.toString()) instanceof SparseSpec sparse
            ? sparse.codec(layout, choice)
            : null;
    kernels = choice.open();
    gradients = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    statistics = PartView.of(layout, Layout.Kind.STATISTIC);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    notFiniteInARow = new int[members()];
    frames = FrameExchange.newFrames(members());
    call =
        describe(
            layout,
            Call.of("reduce \"" + name + "\"")
                .with("the compression " + compression, "use the same spec on every rank"));
  }

  /** Adds a layout's parts to what the ranks must agree on. */
  public static Call describe(Layout layout, Call call) {
    String remedy = "build the same model on every rank";
    Call described = call;
    for (Layout.Part part : layout.parts()) {
      described = described.with("the part " + part, remedy);
    }
    return described.with("no more parts", remedy);
  }

  String name() {
    return name;
  }

  private int members() {
    return view.members().size();
  }

  @Override
  public Round reduce(Tensor gradient, double weight) {
    return reduce(gradient, weight, UnaryOperator.identity());
  }

  /** Reduces, provided that the ranks also agree on the facts that {@code more} adds. */
  public Round reduce(Tensor gradient, double weight, UnaryOperator<Call> more) {
    PartView.requireFit(layout, gradient);
    SegmentedTensor.requireWritable(gradient);
    if (weight != 0 && !(weight >= 1 / Offer.MAX_WEIGHT && weight <= Offer.MAX_WEIGHT)) {
      throw new IllegalArgumentException(
          "the weight is " + weight + "; pass the number of examples: 0, or from 1e-30 to 1e30");
    }
    return driver.call(
        () -> {
          if (closed) {
            throw new IllegalStateException("the reducer \"" + name + "\" is closed");
          }
          Round round =
              driver.orLeave(() -> run(more.apply(call.with(gradient)), gradient, weight));
          countNotFinite(round);
          return round;
        });
  }

  private Round run(Call agreed, Tensor gradient, double weight) {
    Stopwatch watch = new Stopwatch();
    Tensor whole = Tensor.concat(List.of(gradients.in(gradient), statistics.in(gradient)));
    long denseBytes = whole.length() * whole.dataType().bytes();

    Contribution mine = contribute(gradient, whole, weight);
    watch.encoded();
    Rounds.Outcome outcome;
    if (codec != null && gathersFrames(codec, denseBytes)) {
      outcome = gatherFrames(codec, agreed, mine, gradient, watch);
    } else {
      if (codec != null && mine.frame != null) {
        FrameCodec decoder = codec;
        Frame frame = mine.frame;
        watch.decoding(() -> decoder.decompress(frame, gradient));
      }
      WeightedMean mean = new WeightedMean(kernels, gradients.length(), watch);
      outcome =
          driver.run(
              agreed, mine.offer, new DenseExchange(view.index(), members(), whole, kernels, mean));
      kernels.clear(frozen.in(gradient));
    }
    // Ranks end an epoch with a round of no weight, which must not move the warm-up or the shares
    // on.
    if (outcome.offers().stream().anyMatch(offer -> offer.status() != Offer.Status.NO_WEIGHT)) {
      steps++;
      if (codec != null && codec.carriesOver() && mine.offer.status() != Offer.Status.NOT_FINITE) {
        share = share.after(weight);
      }
    }
    return watch.finish(
        outcome,
        view,
        codec == null && mine.offer.contributes() ? denseBytes : mine.offer.frameBytes());
  }

  /** Goes by the bound on a frame's size, which every rank knows, so that all choose alike. */
  private boolean gathersFrames(FrameCodec sparse, long denseBytes) {
    return (double) sparse.maxFrameBytes(steps) * (members() - 1)
        <= DenseExchange.bytesSent(denseBytes, members());
  }

  private Contribution contribute(Tensor gradient, Tensor whole, double weight) {
    double portion = share.of(weight);
    if (weight == 0) {

      return new Contribution(new Offer(Offer.Status.NO_WEIGHT, 0, portion, 0), null);
    }
    Contribution refused = new Contribution(new Offer(Offer.Status.NOT_FINITE, 0, 0, 0), null);
    Frame frame = null;
    if (codec != null) {
      try {
        frame = codec.compress(gradient, steps, (float) (weight / portion), members());
      } catch (NonFiniteException e) {
        return refused;
      }
    } else if (!Float.isFinite(kernels.maxMagnitude(whole))) {
      return refused;
    }

    return new Contribution(
        new Offer(Offer.Status.CONTRIBUTES, weight, portion, frame == null ? 0 : frame.size()),
        frame);
  }

  private Rounds.Outcome gatherFrames(
      FrameCodec sparse, Call agreed, Contribution mine, Tensor gradient, Stopwatch watch) {
    FrameExchange exchange =
        new FrameExchange(view.index(), frames, mine.frame, sparse.maxFrameBytes(steps));
    Rounds.Outcome outcome = driver.run(agreed, mine.offer, exchange);
    List<Integer> senders =
        IntStream.range(0, members())
            .filter(member -> outcome.offers().get(member).contributes())
            .boxed()
            .toList();
    List<Frame> terms = senders.stream().map(exchange::frame).toList();
    try {
      watch.decoding(
          () -> {
            if (terms.isEmpty()) {
              kernels.clear(gradient);
            } else {
              sparse.decodeAndSum(terms, Share.weights(outcome.offers()), gradient);
            }
          });
    } catch (CorruptTermException e) {
      throw new GroupLostException(
          "%s round %d: rank %d sent a bad frame: %s; check that machine's memory and network"
              .formatted(
                  call.title(),
                  outcome.number(),
                  view.members().get(senders.get(e.term())),
                  e.getMessage()));
    }
    return outcome;
  }

  /** Every rank sees the same rounds, so all throw together and the group stays in step. */
  private void countNotFinite(Round round) {
    int worst = 0;
    for (int member = 0; member < members(); member++) {
      Round.Reason reason = round.leftOut().get(view.members().get(member));
      if (reason == null) {
        notFiniteInARow[member] = 0;
      } else if (reason == Round.Reason.NOT_FINITE) {
        notFiniteInARow[member]++;
        worst = notFiniteInARow[member] > notFiniteInARow[worst] ? member : worst;
      }
    }
    int streak = notFiniteInARow[worst];
    if (streak >= MAX_NOT_FINITE_IN_A_ROW
        && round.leftOut().get(view.members().get(worst)) == Round.Reason.NOT_FINITE) {
      throw new NonFiniteException(
          "%s round %d: the gradient of rank %d has held NaN or infinity, or been too large, %d times in a row; lower the learning rate, or check that rank's data"
              .formatted(call.title(), round.number(), view.members().get(worst), streak));
    }
  }

  @Override
  public void close() {
    driver.betweenCalls(
        () -> {
          closed = true;
          frames = List.of();
          if (codec != null) {
            codec.close();
          }
          kernels.close();
          onClose.accept(this);
        });
  }
}
