package io.gradwire.dl4j.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ShardedParameters.Shard;
import io.gradwire.training.adapter.ShardedOptimizer;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.GradientNormalization;
import org.deeplearning4j.nn.updater.BaseMultiLayerUpdater;
import org.deeplearning4j.nn.updater.UpdaterBlock;
import org.jspecify.annotations.Nullable;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.memory.MemoryWorkspace;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.ops.transforms.Transforms;

/** Runs DL4J's own updaters and regularization on this worker's shard of each parameter. */
final class Dl4jShardedOptimizer implements ShardedOptimizer {
  /** The divisor that DL4J uses in place of a zero norm. */
  private static final double ZERO_NORM_DIVISOR = 1e-5;

  private final BaseMultiLayerUpdater<?> updater;
  private final List<Dl4jParameter> fullParameters;
  private final Map<Layout.Part, Integer> indexByPart = new HashMap<>();

  /** The shards that are neither frozen nor empty, by parameter index. */
  private final SortedMap<Integer, Dl4jParameter> shards = new TreeMap<>();

  /**
   * The parameters of the model's unsharded updater, kept until the shards have copied their state.
   */
  private List<Dl4jParameter> unshardedParameters;

  private @Nullable Dl4jUpdateRule rule;

  Dl4jShardedOptimizer(
      Model model, Dl4jModelAdapter adapter, @Nullable BaseMultiLayerUpdater<?> unshardedUpdater) {

    updater = adapter.updater();
    fullParameters = adapter.rule().parameters();
    Dl4jShardingChecks.requireShardable(model, fullParameters);
    adapter.layout().parts().forEach(part -> indexByPart.put(part, indexByPart.size()));
    unshardedParameters =
        unshardedUpdater == null ? List.of() : Dl4jParameter.listAll(unshardedUpdater);
  }

  /** Releases the model's unsharded updater state. */
  void releaseUnshardedState() {
    unshardedParameters = List.of();
  }

  /** After a loss this runs inside a step, whose workspace the shards must outlast. */
  @Override
  @SuppressWarnings("try") // A workspace takes effect by being open.
  public Shard allocate(Layout.Part part, long offset, long length) {
    try (MemoryWorkspace noWorkspace = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
      return replaceShard(part, offset, length);
    }
  }

  private Shard replaceShard(Layout.Part part, long offset, long length) {
    int index = requireNonNull(indexByPart.get(part));
    shards.remove(index);
    rule = null;
    Dl4jParameter full = fullParameters.get(index);
    int count = full.stateCount();
    Tensor empty = Tensor.concat(List.of());
    if (length == 0) {
      return ShardedOptimizer.shard(part, offset, empty, empty, Collections.nCopies(count, empty));
    }
    if (full.isFrozen()) {
      // Frozen weights are never rounded, so the shard can view the model's own.
      return ShardedOptimizer.shard(
          part, offset, Nd4jTensors.wrap(full.weights()).slice(offset, length), empty, List.of());
    }
    INDArray weights = Nd4j.create(DataType.FLOAT, length);
    INDArray gradient = Nd4j.create(DataType.FLOAT, length);
    Dl4jParameter shard =
        Dl4jParameter.inOwnBlock(full.layer(), full.state().getParamName(), weights, gradient);
    List<Tensor> state = List.of();
    if (count > 0) {
      shard.block().setUpdaterView(Nd4j.create(DataType.FLOAT, count * length));
      shard.block().setUpdaterViewRequiresInitialization(true);
      state = Nd4jTensors.wrap(shard.block().getUpdaterView()).split(count);
    }
    shard.block().init();
    shards.put(index, shard);
    return ShardedOptimizer.shard(
        part, offset, Nd4jTensors.wrap(weights), Nd4jTensors.wrap(gradient), state);
  }

  @Override
  public List<Tensor> existingState(Layout.Part part) {
    if (unshardedParameters.isEmpty()) {
      return List.of();
    }
    Dl4jParameter parameter = unshardedParameters.get(requireNonNull(indexByPart.get(part)));
    return IntStream.range(0, parameter.stateCount())
        .mapToObj(index -> Nd4jTensors.wrap(parameter.updaterState(index)))
        .toList();
  }

  @Override
  public void update(Round round, Consumer<Tensor> sum) {
    shards.values().forEach(Dl4jShardedOptimizer::syncUpdater);
    rule = rule == null ? new Dl4jUpdateRule(updater, List.copyOf(shards.values())) : rule;
    rule.computeUpdate(round, () -> normalize(sum));
    shards.values().forEach(shard -> shard.weights().subi(shard.gradient()));
  }

  /**
   * Switches a shard to its layer's current updater, which the program may have replaced since the
   * last step.
   */
  @SuppressWarnings("ReferenceEquality") // An equal updater may be changed later.
  private static void syncUpdater(Dl4jParameter shard) {
    UpdaterBlock block = shard.block();
    IUpdater current = block.getGradientUpdater().getConfig();
    IUpdater configured = shard.updater();
    if (configured != current) {
      if (configured.getClass() != current.getClass()) {
        throw new IllegalStateException(
            String.format(
                Locale.ROOT,
                "%s has changed from %s to %s while sharded; close the replica first",
                shard.name(),
                current.getClass().getSimpleName(),
                configured.getClass().getSimpleName()));
      }
      block.setGradientUpdater(configured.instantiate(block.getUpdaterView(), false));
    }
  }

  private static GradientNormalization normalization(Dl4jParameter parameter) {
    GradientNormalization configured = parameter.layer().getConfig().getGradientNormalization();
    return configured == null || parameter.isFrozen() ? GradientNormalization.None : configured;
  }

  /**
   * For each parameter, returns the index of the first parameter with which it shares a norm, or -1
   * if it needs no norm.
   */
  @SuppressWarnings("ReferenceEquality") // A layer's equals compares weights.
  private int[] normIndexes() {
    int[] first = new int[fullParameters.size()];
    for (int i = 0; i < first.length; i++) {
      Dl4jParameter full = fullParameters.get(i);
      first[i] =
          switch (normalization(full)) {
            case None, ClipElementWiseAbsoluteValue -> -1;
            case RenormalizeL2PerParamType, ClipL2PerParamType -> i;
            case RenormalizeL2PerLayer, ClipL2PerLayer ->
                i > 0 && first[i - 1] >= 0 && fullParameters.get(i - 1).layer() == full.layer()
                    ? first[i - 1]
                    : i;
          };
    }
    return first;
  }

  /**
   * Applies DL4J's gradient normalization. A norm spans the shards of all workers, so one extra
   * round sums the squares for all norms together.
   */
  private void normalize(Consumer<Tensor> sum) {
    int[] normIndexes = normIndexes();
    float[] squares = new float[normIndexes.length];
    shards.forEach(
        (index, shard) -> {
          if (normIndexes[index] >= 0) {
            squares[normIndexes[index]] +=
                (float) Math.pow(shard.gradient().norm2Number().doubleValue(), 2);
          }
        });
    if (Arrays.stream(normIndexes).anyMatch(index -> index >= 0)) {
      sum.accept(Tensor.wrap(squares));
    }
    shards.forEach(
        (index, shard) -> {
          INDArray gradient = shard.gradient();
          double limit = shard.layer().getConfig().getGradientNormalizationThreshold();
          double norm = normIndexes[index] < 0 ? 0 : Math.sqrt(squares[normIndexes[index]]);
          switch (normalization(shard)) {
            case ClipElementWiseAbsoluteValue ->
                Transforms.min(Transforms.max(gradient, -limit, false), limit, false);
            case RenormalizeL2PerLayer, RenormalizeL2PerParamType ->
                gradient.divi(norm == 0 ? ZERO_NORM_DIVISOR : norm);
            case ClipL2PerLayer, ClipL2PerParamType ->
                gradient.muli(norm > limit ? limit / norm : 1);
            default -> {}
          }
        });
  }
}
