package io.gradwire.training.internal.shard;

import static java.util.Objects.requireNonNull;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SplitMixRandom;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.spec.NameSuggestions;
import io.gradwire.compress.internal.tensor.ElementRange;
import io.gradwire.internal.call.AllGather;
import io.gradwire.internal.call.NonFiniteCounter;
import io.gradwire.internal.call.ReduceScatter;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.group.GroupCollectives;
import io.gradwire.training.ShardedParameters.Shard;
import io.gradwire.training.ShardingOptions;
import io.gradwire.training.internal.agreement.TensorDigests;
import java.nio.ByteBuffer;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.SortedMap;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * This worker's shard of every part, with ZeRO++'s two collectives on them: the quantized gather of
 * weights (qwZ) and the quantized reduce-scatter of gradients (qgZ). Each call handles any number
 * of parts of one kind in one round.
 *
 * <p>A quantization block never spans two parts. A residual remembers the weight of the batch that
 * made it, and a shorter batch delivers its share of that residual and leaves the rest.
 */
final class WorkerWeightShards implements AutoCloseable {
  /** Allocates this worker's range of a part, with the optimizer's initial state. */
  interface ShardAllocator {
    Shard allocate(Layout.Part part, long offset, long length);
  }

  /** What the gradients' codec has dropped of a whole part. */
  static final class Residual {
    final Tensor values;

    /** The batch weight under which it was made, or 0 if that is unknown and so suits any. */
    double weight;

    private Residual(Tensor values) {
      this.values = values;
    }
  }

  private final ShardGroup shardGroup;
  private final Layout layout;
  private final ShardingOptions options;
  private final GroupCollectives weightCalls;
  private final GroupCollectives gradientCalls;

  /** Encodes gradients whose rounding error is not fed back. */
  private final GroupCollectives unbiasedCalls;

  private final boolean feedback;
  private final Kernels kernels;
  private final Map<String, Shard> shards = new LinkedHashMap<>();
  private final Map<String, Residual> residuals = new HashMap<>();

  /** Scratch for a copy of the residuals from before a short batch. */
  private Tensor residualBackup = Tensor.concat(List.of());

  private final Map<String, NonFiniteCounter> nonFiniteCounters = new HashMap<>();

  /** Creates an empty set, without communicating. {@link #start} allocates the shards. */
  WorkerWeightShards(ShardGroup shardGroup, Layout layout, ShardingOptions options) {
    this.shardGroup = shardGroup;
    this.layout = layout;
    this.options = options;
    if ("stochastic".equals(options.weights().options().get("rounding"))) {
      throw new IllegalArgumentException(
          "the weights' compression is "
              + options.weights()
              + ", which would give each gather other bits; use rounding=nearest");
    }
    weightCalls = shardGroup.communicator().compressed(options.weights());
    Compression gradients = options.gradients();
    feedback = Boolean.parseBoolean(gradients.options().get("feedback"));
    // Rounding to nearest would drop the same small elements in every step.
    unbiasedCalls =
        shardGroup
            .communicator()
            .compressed(
                gradients.options().containsKey("rounding")
                    ? gradients.with("rounding", "stochastic")
                    : gradients);
    gradientCalls = feedback ? shardGroup.communicator().compressed(gradients) : unbiasedCalls;
    kernels = shardGroup.communicator().settings().kernels().open();
  }

  ShardGroup shardGroup() {
    return shardGroup;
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
              NameSuggestions.hint(part, shards.keySet())));
    }
    return shard;
  }

  /** A part's residual, or null without error feedback. */
  @Nullable Residual residual(Layout.Part part) {
    return residuals.get(part.name());
  }

  /** The weights, and then the optimizer's state. */
  static List<Tensor> persistentTensors(Shard shard) {
    return Stream.concat(Stream.of(shard.weights()), shard.state().stream()).toList();
  }

  static Tensor sliceOf(Tensor model, Layout.Part part) {
    return model.slice(part.offset(), part.length());
  }

  /**
   * Allocates the shards, and fills them from the lowest rank's full tensors. Nothing but hashes is
   * sent if all ranks have the same tensors.
   *
   * @param state gives each part's existing optimizer state, or an empty list to keep the shard's
   *     initial state
   */
  void start(
      ShardAllocator shardAllocator, Tensor weights, Function<Layout.Part, List<Tensor>> state) {
    shardGroup.await();
    kernels.useDeviceOf(weights);
    allocateShards(shardAllocator);
    for (Layout.Part part : layout.parts()) {
      nonFiniteCounters.put(part.name(), new NonFiniteCounter());
      if (feedback && part.kind() == Layout.Kind.COMPRESSED) {
        residuals.put(part.name(), new Residual(allocate(part.length())));
      }
    }
    fillShards(part -> List.of(sliceOf(weights, part)), shard -> List.of(shard.weights()));
    fillShards(state, Shard::state);
  }

  /** Replaces the shards by unfilled ones for the group's current owners. */
  void allocateShards(ShardAllocator shardAllocator) {
    shards.clear();
    for (Layout.Part part : layout.parts()) {
      ElementRange own = shardGroup.ownRange(part.length());
      shards.put(part.name(), shardAllocator.allocate(part, own.offset(), own.length()));
    }
  }

  private void fillShards(
      Function<Layout.Part, List<Tensor>> fullTensors, Function<Shard, List<Tensor>> targets) {
    List<Tensor> given = layout.parts().stream().map(fullTensors).flatMap(List::stream).toList();
    SortedMap<Integer, byte[]> hashes =
        shardGroup.gather(
            describe(), given.isEmpty() ? new byte[0] : TensorDigests.sha256(Tensor.concat(given)));
    int source = hashes.firstKey();
    if (requireNonNull(hashes.get(source)).length == 0) {
      return;
    }
    boolean allEqual = hashes.values().stream().map(ByteBuffer::wrap).distinct().count() == 1;
    Resharder resharder = new Resharder(shardGroup, source, this::allocate);
    for (Shard shard : all()) {
      List<Tensor> from = fullTensors.apply(shard.part());
      List<Tensor> to = targets.apply(shard);
      for (int i = 0; i < to.size(); i++) {
        int which = i;
        if (allEqual) {
          copy(shardGroup.ownRange(shard.part().length()).in(from.get(i)), to.get(i));
        } else {
          resharder.add(
              new ElementRange(0, shard.part().length()),
              (index, chunk) -> copy(from.get(which).slice(index, chunk.length()), chunk),
              shard,
              to.get(i));
        }
      }
    }
    resharder.flush();
  }

  private CallSignature describe() {
    return CallSignature.of(shardGroup.title())
        .with(layout)
        .with(SignatureField.OPTION, "weights", options.weights())
        .with(SignatureField.OPTION, "gradients", options.gradients())
        .with(SignatureField.OPTION, "secondCopy", options.secondCopy())
        .with(SignatureField.OPTION, "stateTensors", options.stateTensors());
  }

  /** Gathers each part's weights into its full tensor. */
  Round gather(
      List<Layout.Part> parts,
      List<Tensor> fullTensors,
      boolean exact,
      UnaryOperator<CallSignature> facts) {
    boolean quantized =
        !exact
            && (parts.get(0).kind() == Layout.Kind.COMPRESSED
                || parts.get(0).kind() == Layout.Kind.FROZEN);
    GroupCollectives collectives = quantized ? weightCalls : shardGroup.communicator();
    return shardGroup.run(
        AllGather.ofParts(
            collectives.context(),
            concatShards(parts, Shard::weights),
            shardGroup.ranges(fullTensors)),
        facts);
  }

  /**
   * Averages each part's full gradient over the ranks, and overwrites this worker's gradient shards
   * with its range of the mean.
   */
  Round reduce(
      List<Layout.Part> parts,
      List<Tensor> fullTensors,
      double weight,
      long step,
      UnaryOperator<CallSignature> facts) {
    Layout.Part first = parts.get(0);
    boolean compressed = first.kind() == Layout.Kind.COMPRESSED;
    List<Residual> fedBack = parts.stream().map(this::residual).filter(Objects::nonNull).toList();
    List<Tensor> values = fedBack.stream().map(residual -> residual.values).toList();
    Tensor backup = prepareResiduals(fedBack, values, weight);
    Round round =
        shardGroup.run(
            ReduceScatter.ofGradients(
                (compressed ? gradientCalls : shardGroup.communicator()).context(),
                shardGroup.ranges(fullTensors),
                concatShards(parts, Shard::gradient),
                new ReduceScatter.GradientOptions(
                    first.kind() == Layout.Kind.STATISTIC ? Math.signum(weight) : weight,
                    SplitMixRandom.at(step, first.offset()),
                    values.isEmpty() ? null : shardGroup.split(values),
                    (compressed ? unbiasedCalls : shardGroup.communicator())
                        .context()
                        .chunkReducer())),
            facts);
    if (round.contributors().contains(shardGroup.rank())) {
      retainUndeliveredResiduals(fedBack, backup, weight, round.totalWeight());
    }
    requireNonNull(nonFiniteCounters.get(first.name())).count(shardGroup.title(), round);
    return round;
  }

  /**
   * Rescales the residuals for a batch of the given weight. The mean counts a residual at the new
   * weight, so one that was made under a smaller weight is scaled down to match. One that was made
   * under a larger weight is not scaled up, since all ranks' batches may be short.
   *
   * @return a copy of the residuals if any was made under a larger weight, and otherwise null
   */
  private synchronized @Nullable Tensor prepareResiduals(
      List<Residual> fedBack, List<Tensor> values, double weight) {
    for (Residual residual : fedBack) {
      if (residual.weight > 0 && residual.weight < weight) {
        SumCoefficients scale = SumCoefficients.times((float) (residual.weight / weight));
        kernels.sum(List.of(residual.values), scale, residual.values);
        residual.weight = weight;
      }
    }
    if (weight == 0 || fedBack.stream().noneMatch(residual -> residual.weight > weight)) {
      return null;
    }
    Tensor all = Tensor.concat(values);
    residualBackup = kernels.ensureLength(all.length(), 0, residualBackup);
    Tensor copy = residualBackup.slice(0, all.length());
    kernels.copy(all, copy);
    return copy;
  }

  /**
   * A batch of weight w has delivered only w/u of a residual that was made under weight u, so the
   * rest stays in the residual. u is capped at the round's total weight, since no residual counts
   * for more than the mean.
   */
  private synchronized void retainUndeliveredResiduals(
      List<Residual> fedBack, @Nullable Tensor backup, double weight, double total) {
    long at = 0;
    for (Residual residual : fedBack) {
      double unit = Math.max(weight, Math.min(residual.weight, total));
      if (backup != null && unit > weight) {
        kernels.sum(
            List.of(residual.values, backup.slice(at, residual.values.length())),
            SumCoefficients.mean(new double[] {weight, unit - weight}, unit),
            residual.values);
      }
      residual.weight = unit;
      at += residual.values.length();
    }
  }

  private Tensor concatShards(List<Layout.Part> parts, Function<Shard, Tensor> which) {
    return Tensor.concat(parts.stream().map(part -> which.apply(of(part.name()))).toList());
  }

  // The threads of asynchronous calls share these kernels with the caller's.

  synchronized Tensor allocate(long length) {
    return kernels.allocate(length);
  }

  /** The checksum of this rank's master weights. */
  synchronized long checksum() {
    return kernels.crc32c(concatShards(layout.parts(), Shard::weights));
  }

  synchronized void copy(Tensor from, Tensor to) {
    kernels.copy(from, to);
  }

  synchronized void clear(Tensor tensor) {
    kernels.clear(tensor);
  }

  synchronized void add(Tensor addend, double scale, Tensor sum) {
    kernels.sum(List.of(sum, addend), SumCoefficients.firstPlus((float) scale), sum);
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
