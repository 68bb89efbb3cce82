package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Offer;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.protocol.Estate;
import io.gradwire.internal.watch.Effort;
import io.gradwire.internal.wire.Fields;
import java.util.List;
import java.util.Locale;
import java.util.SortedSet;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/** The non-blocking core of one reducer: it builds the call for each step and flush, holds the state between them, and brings a joiner's copy up to date. */
public final class Reduction {
  private final String name;
  private final Averaging averaging;
  private final FlushRounds flush;
  private final Call call;
  private final ReducerState state;
  private final Streaks streaks = new Streaks();
  private @Nullable SharedModel model;
  private SaveVote saves = SaveVote.NONE;
  private volatile long maxBytes;

  /** 0 if the latest round is a step, and otherwise the number of its flush slice, counted from 1. */
  private int flushing;

  /** The ranks that have joined the group since this reducer's last round. */
  private final SortedSet<Integer> newcomers;

  /** Whether the next gradient may date from before this worker caught up. That holds even if it joined during another call. */
  private boolean behind;

  Reduction(String name, Averaging averaging, FlushRounds flush, SortedSet<Integer> newcomers) {
    this.flush = flush;
    this.name = name;
    this.averaging = averaging;
    this.newcomers = newcomers;
    state = new ReducerState(averaging.codec);
    call =
        describe(
            averaging.layout,
            Call.of("reduce \"" + name + "\"")
                .with(
                    "the compression " + averaging.spec.text(), "use the same spec on every rank"));
    maxBytes = Math.max(state.maxBytes(), averaging.maxResultBytes());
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

  /** Sets the model that this reducer's results are applied to, so that joiners receive a copy of it. */
  public void share(SharedModel shared) {
    model = shared;
    maxBytes = Math.max(state.maxBytes() + shared.maxBytes(), averaging.maxResultBytes());
  }

  /** Makes every step report whether this worker has saved a checkpoint, and count the members that have. */
  public void countSaves(SaveVote vote) {
    saves = vote;
  }

  /** See {@link Estate#maxBytes}. */
  long maxBytes() {
    return maxBytes;
  }

  public void check(Tensor gradient, double weight) {
    PartView.requireFit(averaging.layout, gradient);
    SegmentedTensor.requireWritable(gradient);
    Share.requireWeight(weight);
  }

  /**
   * Returns the call for one step. The arguments must have passed {@link #check}.
   * @param members how many ranks share the clipping limit
   * @param more adds further facts that the ranks must agree on. It is applied after this worker has caught up.
   */
  public Collective<Round> step(
      Tensor gradient, double weight, int members, UnaryOperator<Call> more) {
    flushing = 0;
    return new Step(gradient, weight, members, more);
  }

  public List<FlushRounds.Slice> flushSlices() {
    return flush.slices();
  }

  /** Makes one of the {@link FlushRounds}, of arguments that have been checked. */
  public Collective<Round> flush(FlushRounds.Slice slice, Tensor whole, double weight) {
    flushing = slice.index() + 1;
    return flush.round(slice, whole, weight, () -> behind);
  }

  /** Throws on every rank if some rank has had too many non-finite gradients in a row. The group stays usable. */
  public void countNotFinite(Round round) {
    streaks.count(call.title(), round);
  }

  /** A worker that has just joined does not vote: it may have saved at another step, before it was evicted. */
  private static boolean isCurrent(Offer offer) {
    return offer.status() != Offer.Status.STALE;
  }

  private void tallySaves(Result result, Offer own) {
    int savers = 0;
    int others = 0;
    for (Offer offer : result.offers()) {
      if (isCurrent(own) && isCurrent(offer)) {
        savers += offer.saved() ? 1 : 0;
        others += offer.saved() ? 0 : 1;
      }
    }
    // Invariant: a member whose save failed does not count as having saved.
    saves.counted(savers, others);
  }

  private final class Step implements Collective<Round> {
    private final Tensor gradient;
    private final double weight;
    private final int sharers;
    private final UnaryOperator<Call> more;
    private final Call door;
    private final Stopwatch watch = new Stopwatch();
    private Averaging.@Nullable Pass pass;

    Step(Tensor gradient, double weight, int sharers, UnaryOperator<Call> more) {
      this.gradient = gradient;
      this.weight = weight;
      this.sharers = sharers;
      this.more = more;
      door = call.with(gradient);
    }

    @Override
    public Call door() {
      return door;
    }

    @Override
    public Operation prepare(boolean stale) {
      state.takeBequests();
      Averaging.Pass next = averaging.new Pass(gradient, state.steps(), watch);
      pass = next;
      // Invariant: a stale gradient is not contributed.
      if (!(stale || behind)) {
        // Invariant: a gradient is compressed once.
        watch.encoding(() -> next.contribute(weight, next.share(weight, state.share()), sharers));
      }
      return new Operation(
          more.apply(state.describe(averaging.describe(door, state.steps()))),
          door,
          name,
          saves.cast() && isCurrent(next.offer()) ? next.offer().afterSave() : next.offer(),
          averaging.maxResultBytes(),
          next::exchange);
    }

    @Override
    public Round finish(Result result, long bytesSent) {
      requireNonNull(pass).finish(call.title(), result);
      // Ranks end an epoch with a round in which nobody has a weight. That must not advance the
      // warm-up or the recent weights.
      if (result.offers().stream().anyMatch(each -> each.status() != Offer.Status.NO_WEIGHT)) {
        state.stepped(pass.offer(), weight);
      }
      tallySaves(result, pass.offer());
      List<Integer> joined = newcomers.stream().filter(result.ranks()::contains).toList();
      newcomers.clear();
      behind = false;
      if (pass.offer().contributes()) {
        watch.contributed(gradient, pass.frameBytes());
      }
      return watch.finish(result, joined, bytesSent);
    }

    @Override
    public Effort effort() {
      return watch.effort();
    }
  }

  /** Encodes the model's position in the running round and the kind of that round, for {@link #replay} on a joiner. */
  byte[] position() {
    byte[] position = requireNonNull(model).position();
    return Fields.encode(out -> Fields.writeBytes(out.writeIntLE(flushing), position));
  }

  void replay(byte[] position, Result result) {
    SharedModel shared = requireNonNull(model);
    Fields in = Fields.of(position);
    int slice = in.i32();
    shared.moveTo(in.bytes());
    if (slice != 0) {
      flush.replay(slice - 1, result, shared);
      return;
    }
    Stopwatch watch = new Stopwatch();
    averaging.new Pass(shared.gradient(), state.steps(), watch).replay(call.title(), result);
    shared.apply(watch.finish(result, result.joined(), 0));
  }

  /** Encodes the join ticket: the state that is the same on all members, which a joiner needs for its next call. */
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
            String.format(
                Locale.ROOT,
                "cannot join: after the group's updates, the weights of \"%s\" have the checksum"
                    + " %08x here and %08x on a member; change weights only through the replica,"
                    + " and use one kind of processor if the optimizer rounds differently on"
                    + " another",
                name,
                model.checksum(),
                checksum));
      }
    }
  }

  void close() {
    averaging.close();
    flush.close();
  }
}
