package io.gradwire.training.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SplitMix;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.spec.Spelling;
import io.gradwire.internal.call.AllGather;
import io.gradwire.internal.call.ReduceScatter;
import io.gradwire.internal.call.Reduction;
import io.gradwire.internal.call.Streaks;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Calls;
import io.gradwire.training.ShardedParameters.Shard;
import io.gradwire.training.ShardingOptions;
import io.gradwire.training.internal.Owners.Range;
import java.nio.ByteBuffer;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SortedMap;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** This worker's shard of every part, with ZeRO++'s two collectives on them: the quantized gather of weights (qwZ) and the quantized reduce-scatter of gradients (qgZ). Each call handles any number of parts of one kind in one round. */
final class ShardSet implements AutoCloseable {
  private final Owners owners;
  private final Layout layout;
  private final ShardingOptions options;
  private final Calls weightCalls;
  private final Calls gradientCalls;

  /** Encodes gradients whose rounding error is not fed back. */
  private final Calls unbiasedCalls;

  private final boolean feedback;
  private final Kernels kernels;
  private final Map<String, Shard> shards = new LinkedHashMap<>();
  private final Map<String, Tensor> residuals = new HashMap<>();

  /** The batch weight under which each residual was made, where known. */
  private final Map<String, Double> residualWeights = new HashMap<>();

  /** Scratch for a copy of the residuals from before a short batch. */
  private Tensor earlierResiduals = Tensor.concat(List.of());

  private final Map<String, Streaks> streaks = new HashMap<>();

  /** Creates an empty set, without communicating. {@link #start} allocates the shards. */
  ShardSet(Owners owners, Layout layout, ShardingOptions options) {
    this.owners = owners;
    this.layout = layout;
    this.options = options;
    if ("stochastic".equals(options.weights().options().get("rounding"))) {
      throw new IllegalArgumentException(
          "the weights' compression is "
              + options.weights()
              + ", which would give each gather other bits; use rounding=nearest");
    }
    weightCalls = owners.group().compressed(options.weights());
    Compression gradients = options.gradients();
    feedback = Boolean.parseBoolean(gradients.options().get("feedback"));
    // Rounding to nearest would drop the same small elements in every step.
    unbiasedCalls =
        owners
            .group()
            .compressed(
                gradients.options().containsKey("rounding")
                    ? gradients.with("rounding", "stochastic")
                    : gradients);
    gradientCalls = feedback ? owners.group().compressed(gradients) : unbiasedCalls;
    kernels = owners.group().settings().kernels().open();
  }

  Owners owners() {
    return owners;
  }

  Layout layout() {
    return layout;
  }

  Collection<Shard> all() {
    return shards.values();
  }

  Shard of(String part) {
    Shard shard = shards.get(requireNonNull(part, "part"));
    if (shard == null) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the layout has no part \"%s\"%s",
              part,
              Spelling.hint(part, shards.keySet())));
    }
    return shard;
  }

  /** What the gradients' codec has dropped of a whole part, or null without error feedback. */
  @Nullable Tensor residual(Layout.Part part) {
    return residuals.get(part.name());
  }

  /** The batch weight under which a part's residual was made, or 0 if it is unknown and so suits any. */
  double residualWeight(Layout.Part part) {
    return residualWeights.getOrDefault(part.name(), 0.0);
  }

  void setResidualWeight(Layout.Part part, double weight) {
    residualWeights.put(part.name(), weight);
  }

  /** The weights, and then the optimizer's state. */
  static List<Tensor> lasting(Shard shard) {
    return Stream.concat(Stream.of(shard.weights()), shard.state().stream()).toList();
  }

  static Tensor in(Tensor model, Layout.Part part) {
    return model.slice(part.offset(), part.length());
  }

  /**
   * Allocates the shards, and fills them from the lowest rank's full tensors. Nothing but hashes is sent if all ranks have the same tensors.
   * @param state gives each part's existing optimizer state, or an empty list to keep the shard's initial state
   */
  void start(
      ShardedOptimizer.Memory memory, Tensor weights, Function<Layout.Part, List<Tensor>> state) {
    owners.await();
    kernels.follow(weights);
    for (Layout.Part part : layout.parts()) {
      Range own = owners.own(part.length());
      shards.put(part.name(), memory.allocate(part, own.offset(), own.length()));
      streaks.put(part.name(), new Streaks());
      if (feedback && part.kind() == Layout.Kind.COMPRESSED) {
        residuals.put(part.name(), allocate(part.length()));
      }
    }
    adopt(part -> List.of(in(weights, part)), shard -> List.of(shard.weights()));
    adopt(state, Shard::state);
  }

  private void adopt(
      Function<Layout.Part, List<Tensor>> wholes, Function<Shard, List<Tensor>> targets) {
    List<Tensor> given = layout.parts().stream().map(wholes).flatMap(List::stream).toList();
    SortedMap<Integer, byte[]> hashes =
        owners.gather(
            describe(), given.isEmpty() ? new byte[0] : Digests.sha256(Tensor.concat(given)));
    int source = hashes.firstKey();
    if (requireNonNull(hashes.get(source)).length == 0) {
      return;
    }
    boolean alike = hashes.values().stream().map(ByteBuffer::wrap).distinct().count() == 1;
    Handout handout = new Handout(owners, source, this::allocate);
    for (Shard shard : all()) {
      List<Tensor> from = wholes.apply(shard.part());
      List<Tensor> to = targets.apply(shard);
      for (int i = 0; i < to.size(); i++) {
        int which = i;
        if (alike) {
          copy(owners.own(shard.part().length()).in(from.get(i)), to.get(i));
        } else {
          hand(
              handout,
              new Range(0, shard.part().length()),
              shard,
              to.get(i),
              (index, piece) -> copy(from.get(which).slice(index, piece.length()), piece));
        }
      }
    }
    handout.flush();
  }

  /** Queues a range of a part for the members that own some of it. {@code target} is one of this worker's tensors of that part. */
  void hand(Handout handout, Range range, Shard shard, Tensor target, Handout.Source source) {
    List<Integer> ranks = owners.ranks();
    for (int index = 0; index < ranks.size(); index++) {
      Range theirs = Range.of(shard.part().length(), ranks.size(), index);
      long start = Math.max(range.offset(), theirs.offset());
      long length = Math.min(range.end(), theirs.end()) - start;
      if (length > 0) {
        handout.add(
            ranks.get(index),
            length,
            (at, piece) -> source.read(start - range.offset() + at, piece),
            () -> target.slice(start - shard.offset(), length));
      }
    }
  }

  private Call describe() {
    String remedy = "give every rank the same options";
    return Reduction.describe(layout, Call.of(owners.title()))
        .with("weights as " + options.weights(), remedy)
        .with("gradients as " + options.gradients(), remedy)
        .with(options.secondCopy() ? "a second copy" : "no second copy", remedy)
        .with(options.stateTensors() + " state tensors", remedy);
  }

  /** Gathers each part's weights into its full tensor. */
  Round gather(
      List<Layout.Part> parts, List<Tensor> wholes, boolean exact, UnaryOperator<Call> facts) {
    boolean rounds =
        !exact
            && (parts.get(0).kind() == Layout.Kind.COMPRESSED
                || parts.get(0).kind() == Layout.Kind.FROZEN);
    Calls calls = rounds ? weightCalls : owners.group();
    return owners.make(
        AllGather.ofParts(calls.caller(), own(parts, Shard::weights), owners.ranges(wholes)),
        facts);
  }

  /** Averages each part's full gradient over the ranks, and overwrites this worker's gradient shards with its range of the mean. */
  Round reduce(
      List<Layout.Part> parts,
      List<Tensor> wholes,
      double weight,
      long step,
      UnaryOperator<Call> facts) {
    Layout.Part first = parts.get(0);
    boolean compressed = first.kind() == Layout.Kind.COMPRESSED;
    List<Tensor> kept =
        compressed && feedback
            ? parts.stream().map(part -> requireNonNull(residual(part))).toList()
            : null;
    Tensor earlier = kept == null ? null : prepareResiduals(parts, Tensor.concat(kept), weight);
    Round round =
        owners.make(
            ReduceScatter.ofGradients(
                (compressed ? gradientCalls : owners.group()).caller(),
                owners.ranges(wholes),
                own(parts, Shard::gradient),
                new ReduceScatter.Gradient(
                    first.kind() == Layout.Kind.STATISTIC ? Math.signum(weight) : weight,
                    SplitMix.at(step, first.offset()),
                    kept == null ? null : owners.split(kept),
                    (compressed ? unbiasedCalls : owners.group()).caller().coder())),
            facts);
    if (kept != null && round.contributors().contains(owners.group().rank())) {
      settleResiduals(parts, earlier, weight, round.totalWeight());
    }
    requireNonNull(streaks.get(first.name())).count(owners.title(), round);
    return round;
  }

  /**
   * Rescales the residuals for a batch of the given weight. The mean counts a residual at the new weight, so one that was made under a smaller weight is scaled down to match. One that was made under a larger weight is not scaled up, since all ranks' batches may be short.
   * @return a copy of the residuals if any was made under a larger weight, and otherwise null
   */
  private synchronized @Nullable Tensor prepareResiduals(
      List<Layout.Part> parts, Tensor all, double weight) {
    for (Layout.Part part : parts) {
      double before = residualWeight(part);
      if (before > 0 && before < weight) {
        Tensor residual = requireNonNull(residual(part));
        kernels.sum(List.of(residual), Weights.times((float) (before / weight)), residual);
        setResidualWeight(part, weight);
      }
    }
    if (weight == 0 || parts.stream().noneMatch(part -> residualWeight(part) > weight)) {
      return null;
    }
    earlierResiduals = kernels.atLeast(all.length(), 0, earlierResiduals);
    Tensor copy = earlierResiduals.slice(0, all.length());
    kernels.copy(all, copy);
    return copy;
  }

  /** A batch of weight w has delivered only w/u of a residual that was made under weight u, so the rest stays in the residual. u is capped at the round's total weight, since no residual counts for more than the mean. */
  private synchronized void settleResiduals(
      List<Layout.Part> parts, @Nullable Tensor earlier, double weight, double total) {
    long at = 0;
    for (Layout.Part part : parts) {
      double unit = Math.max(weight, Math.min(residualWeight(part), total));
      if (earlier != null && unit > weight) {
        Tensor residual = requireNonNull(residual(part));
        kernels.sum(
            List.of(residual, earlier.slice(at, part.length())),
            Weights.mean(new double[] {weight, unit - weight}, unit),
            residual);
      }
      setResidualWeight(part, unit);
      at += part.length();
    }
  }

  private Tensor own(List<Layout.Part> parts, Function<Shard, Tensor> which) {
    return Tensor.concat(parts.stream().map(part -> which.apply(of(part.name()))).toList());
  }

  // The threads of asynchronous calls share these kernels with the caller's.

  synchronized Tensor allocate(long length) {
    return kernels.allocate(length);
  }

  /** The checksum of this rank's master weights. */
  synchronized long checksum() {
    return kernels.crc32c(own(layout.parts(), Shard::weights));
  }

  synchronized void copy(Tensor from, Tensor to) {
    kernels.copy(from, to);
  }

  synchronized void clear(Tensor tensor) {
    kernels.clear(tensor);
  }

  synchronized void add(Tensor term, double scale, Tensor sum) {
    kernels.sum(List.of(sum, term), Weights.firstPlus((float) scale), sum);
  }

  /** Whether a reduction would accept this gradient as finite. */
  synchronized boolean isFinite(Tensor gradient) {
    return Float.isFinite(2 * kernels.maxMagnitude(gradient));
  }

  @Override
  public synchronized void close() {
    kernels.close();
  }
}
