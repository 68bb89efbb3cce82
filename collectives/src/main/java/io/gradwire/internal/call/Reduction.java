package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecIdentity;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.CorruptTermException;
import io.gradwire.compress.internal.codec.FrameCodec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.SparseSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.DenseExchange;
import io.gradwire.internal.exchange.Exchange;
import io.gradwire.internal.exchange.FrameExchange;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.exchange.Shelf;
import io.gradwire.internal.protocol.Estate;
import io.gradwire.internal.wire.Fields;
import java.util.List;
import java.util.SortedMap;
import java.util.SortedSet;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/**
 * A reducer's rounds. One gathers frames, unless that would send more than a dense all-reduce; then
 * each rank decodes its own frame and sends that through one.
 */
public final class Reduction {
  private final String name;
  private final Layout layout;
  private final Call call;
  private final Kernels kernels;
  private final ReducerState state;

  /** Null for {@code none}, whose tensors stream without a frame. */
  private final @Nullable FrameCodec codec;

  private final PartView gradients;
  private final PartView statistics;
  private final PartView frozen;
  private final Streaks streaks = new Streaks();
  private @Nullable SharedModel model;
  private volatile long maxBytes;

  /** The ranks that have entered the group since this reducer's last round. */
  private final SortedSet<Integer> newcomers;

  /**
   * Whether the next gradient may be from before this worker caught up, at whichever call it
   * enters.
   */
  private boolean behind;

  Reduction(
      String name,
      Layout layout,
      Compression compression,
      KernelChoice choice,
      SortedSet<Integer> newcomers) {
    this.newcomers = newcomers;
    this.name = name;
    this.layout = layout;
    CodecSpec spec = CodecSpec.parse(compression.toString());
    codec = spec instanceof SparseSpec sparse ? sparse.codec(layout, choice) : null;
    state = new ReducerState(new CodecIdentity(spec, layout), codec);
    kernels = choice.open();
    gradients = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    statistics = PartView.of(layout, Layout.Kind.STATISTIC);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    call =
        describe(
            layout,
            Call.of("reduce \"" + name + "\"")
                .with("the compression " + compression, "use the same spec on every rank"));
    maxBytes = Math.max(state.maxBytes(), maxResultBytes());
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

  public String name() {
    return name;
  }

  public ReducerState state() {
    return state;
  }

  @Nullable SharedModel model() {
    return model;
  }

  /** Names the model that this reducer's results go into, so that joiners get it. */
  public void share(SharedModel shared) {
    model = shared;
    maxBytes = Math.max(state.maxBytes() + shared.maxBytes(), maxResultBytes());
  }

  /** See {@link Estate#maxBytes}. */
  long maxBytes() {
    return maxBytes;
  }

  /** N-1 frames are gathered only if they take no more than two tensors, or a small allowance. */
  private long maxResultBytes() {
    return 4 * Float.BYTES * layout.length() + (1 << 20);
  }

  /**
   * Checks a call's arguments.
   *
   * @param members how many ranks share the clipping limit
   * @param more adds what else the ranks must agree on. It is asked once this worker has caught up.
   */
  public Collective<Round> step(
      Tensor gradient, double weight, int members, UnaryOperator<Call> more) {
    PartView.requireFit(layout, gradient);
    SegmentedTensor.requireWritable(gradient);
    if (weight != 0 && !(weight >= 1 / Offer.MAX_WEIGHT && weight <= Offer.MAX_WEIGHT)) {
      throw new IllegalArgumentException(
          "the weight is " + weight + "; pass the number of examples: 0, or from 1e-30 to 1e30");
    }
    return new Step(gradient, weight, members, more);
  }

  /** Throws on every rank, and spares the group, if one has had too many bad gradients in a row. */
  public void countNotFinite(Round round) {
    streaks.count(call.title(), round);
  }

  private Tensor whole(Tensor gradient) {
    return Tensor.concat(List.of(gradients.in(gradient), statistics.in(gradient)));
  }

  private final class Step implements Collective<Round> {
    private final Tensor gradient;
    private final Tensor whole;
    private final long denseBytes;
    private final double weight;
    private final int sharers;
    private final UnaryOperator<Call> more;
    private final Call door;
    private final Stopwatch watch = new Stopwatch();
    private Offer offer = Offer.NOTHING;
    private @Nullable Frame frame;

    Step(Tensor gradient, double weight, int sharers, UnaryOperator<Call> more) {
      this.gradient = gradient;
      this.weight = weight;
      this.sharers = sharers;
      this.more = more;
      whole = whole(gradient);
      denseBytes = whole.length() * whole.dataType().bytes();
      door = call.with(gradient);
    }

    @Override
    public Call door() {
      return door;
    }

    /** The gradient goes into the residual here, once, however often the round is redone. */
    @Override
    public Operation prepare(boolean stale) {
      state.takeBequests();
      frame = null;
      offer = stale || behind ? Offer.STALE : watch.encoding(this::contribute);
      Call agreed =
          codec == null
              ? door
              : door.with(
                  "frames of up to "
                      + codec.maxFrameBytes(state.steps())
                      + " bytes at this point of the warm-up",
                  "restore a checkpoint of the same step on every rank");
      return new Operation(more.apply(agreed), door, name, offer, maxResultBytes(), this::exchange);
    }

    private Offer contribute() {
      double portion = state.share().of(weight);
      if (weight == 0) {
        return new Offer(Offer.Status.NO_WEIGHT, 0, portion, 0);
      }
      Offer refused = new Offer(Offer.Status.NOT_FINITE, 0, 0, 0);
      if (codec != null) {
        try {
          frame = codec.compress(gradient, state.steps(), (float) (weight / portion), sharers);
        } catch (NonFiniteException e) {
          return refused;
        }
      } else if (!Float.isFinite(kernels.maxMagnitude(whole))) {
        return refused;
      }
      return new Offer(Offer.Status.CONTRIBUTES, weight, portion, frame == null ? 0 : frame.size());
    }

    private Exchange exchange(int self, int members, Shelf shelf) {
      FrameCodec sparse = codec;
      Frame own = frame;
      if (sparse != null) {
        // By the bound on a frame's size, which every rank knows, so that all choose alike.
        long maxFrameBytes = sparse.maxFrameBytes(state.steps());
        if ((double) maxFrameBytes * (members - 1)
            <= DenseExchange.bytesSent(denseBytes, members)) {
          return new FrameExchange(self, members, shelf, own, maxFrameBytes);
        }
        if (own != null) {
          watch.decoding(() -> sparse.decompress(own, gradient));
        }
      }
      return new DenseExchange(
          self,
          members,
          shelf,
          whole,
          kernels,
          new WeightedMean(kernels, gradients.length(), watch));
    }

    @Override
    public Round finish(Result result, long bytesSent) {
      watch.decoding(() -> decode(result, gradient));
      // Ranks end an epoch with a round of no weight, which must not move the warm-up or the shares
      // on.
      if (result.offers().stream().anyMatch(each -> each.status() != Offer.Status.NO_WEIGHT)) {
        state.stepped(offer, weight);
      }
      List<Integer> joined = newcomers.stream().filter(result.ranks()::contains).toList();
      newcomers.clear();
      behind = false;
      return watch.finish(
          result,
          joined,
          bytesSent,
          codec == null && offer.contributes() ? denseBytes : offer.frameBytes());
    }
  }

  private void decode(Result result, Tensor gradient) {
    if (result.dense() || codec == null) {
      result.copyTo(whole(gradient), kernels);
      kernels.clear(frozen.in(gradient));
      return;
    }
    SortedMap<Integer, Frame> terms = result.frames();
    if (terms.isEmpty()) {
      kernels.clear(gradient);
      return;
    }
    try {
      codec.decodeAndSum(List.copyOf(terms.values()), Share.weights(result.offers()), gradient);
    } catch (CorruptTermException e) {
      throw new GroupLostException(
          "%s round %d: rank %d sent a bad frame: %s; check that machine's memory and network"
              .formatted(
                  call.title(),
                  result.number(),
                  List.copyOf(terms.keySet()).get(e.term()),
                  e.getMessage()));
    }
  }

  void replay(byte[] position, Result result) {
    SharedModel shared = requireNonNull(model);
    shared.moveTo(position);
    decode(result, shared.gradient());
    shared.apply(new Stopwatch().finish(result, result.joined(), 0, 0));
  }

  /** What all members hold alike, for a joiner. */
  byte[] ticket() {
    SharedModel shared = model;
    return Fields.encode(
        out -> {
          out.writeBoolean(shared != null).writeLongLE(state.steps());
          streaks.write(out);
          if (shared != null) {
            Fields.writeBytes(out.writeLongLE(shared.checksum()), shared.position());
          }
        });
  }

  void forget() {
    state.restart(0);
    behind = true;
  }

  static boolean hasModel(byte[] ticket) {
    return Fields.of(ticket).flag();
  }

  void arrive(byte[] ticket) {
    Fields in = Fields.of(ticket);
    in.skip(1);
    state.setSteps(in.i64());
    streaks.read(in);
    if (model != null) {
      behind = true;
      long checksum = in.i64();
      model.moveTo(in.bytes());
      if (model.checksum() != checksum) {
        throw new MismatchException(
            "cannot join: after the group's updates, the weights of \"%s\" have the checksum %08x here and %08x on a member; change weights only through the replica, and use one kind of processor if the optimizer rounds differently on another"
                .formatted(name, model.checksum(), checksum));
      }
    }
  }

  void close() {
    if (codec != null) {
      codec.close();
    }
    kernels.close();
  }
}
