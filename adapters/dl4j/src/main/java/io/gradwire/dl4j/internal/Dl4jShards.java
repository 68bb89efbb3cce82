package io.gradwire.dl4j.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ShardedParameters.Shard;
import io.gradwire.training.internal.OwnShard;
import io.gradwire.training.internal.ShardedOptimizer;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.Consumer;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.conf.GradientNormalization;
import org.deeplearning4j.nn.updater.BaseMultiLayerUpdater;
import org.deeplearning4j.nn.updater.UpdaterBlock;
import org.deeplearning4j.optimize.solvers.BaseOptimizer;
import org.jspecify.annotations.Nullable;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.ops.transforms.Transforms;

/** Runs DL4J's own updaters and regularization on this worker's shard of each parameter. */
final class Dl4jShards implements ShardedOptimizer {
  /** The divisor that DL4J uses in place of a zero norm. */
  private static final double LEAST_NORM = 1e-5;

  private final Model model;
  private final BaseMultiLayerUpdater<?> updater;
  private final List<Parameter> wholes;
  private final Map<Layout.Part, Integer> places = new HashMap<>();

  /** The shards that are neither frozen nor empty, by parameter index. */
  private final SortedMap<Integer, Parameter> shards = new TreeMap<>();

  /** The parameters of the model's unsharded updater, kept until the shards have copied their state. */
  private List<Parameter> earlier;

  private @Nullable UpdateRule rule;

  Dl4jShards(Model model, Dl4jLearner learner, @Nullable BaseMultiLayerUpdater<?> earlierUpdater) {
    this.model = model;
    updater = learner.updater();
    wholes = learner.rule().parameters();
    Shardability.require(model, wholes);
    learner.layout().parts().forEach(part -> places.put(part, places.size()));
    earlier = earlierUpdater == null ? List.of() : Parameter.of(earlierUpdater);
  }

  /** Releases the model's unsharded updater state. */
  void forgetEarlierState() {
    earlier = List.of();
  }

  @Override
  public Memory memory() {
    return this::allocate;
  }

  private static int stateTensors(Parameter parameter) {
    return parameter.isFrozen() ? 0 : (int) parameter.updater().stateSize(1);
  }

  private Shard allocate(Layout.Part part, long offset, long length) {
    int place = requireNonNull(places.get(part));
    Parameter whole = wholes.get(place);
    int count = stateTensors(whole);
    Tensor none = Tensor.concat(List.of());
    if (length == 0) {
      return new OwnShard(part, offset, none, none, Collections.nCopies(count, none));
    }
    if (whole.isFrozen()) {
      // Frozen weights are never rounded, so the shard can view the model's own.
      return new OwnShard(
          part,
          offset,
          Nd4jTensors.wrap(whole.state().getParamView()).slice(offset, length),
          none,
          List.of());
    }
    INDArray weights = Nd4j.create(DataType.FLOAT, length);
    INDArray gradient = Nd4j.create(DataType.FLOAT, length);
    Parameter shard =
        Parameter.alone(whole.layer(), whole.state().getParamName(), weights, gradient);
    List<Tensor> state = List.of();
    if (count > 0) {
      shard.block().setUpdaterView(Nd4j.create(DataType.FLOAT, count * length));
      shard.block().setUpdaterViewRequiresInitialization(true);
      state = Nd4jTensors.wrap(shard.block().getUpdaterView()).split(count);
    }
    shard.block().init();
    shards.put(place, shard);
    return new OwnShard(part, offset, Nd4jTensors.wrap(weights), Nd4jTensors.wrap(gradient), state);
  }

  /** An updater block stores its state as one array: the first state value of all its weights, then the second, and so on. */
  @Override
  public List<Tensor> earlierState(Layout.Part part) {
    int place = requireNonNull(places.get(part));
    int count = stateTensors(wholes.get(place));
    if (earlier.isEmpty() || count == 0) {
      return List.of();
    }
    UpdaterBlock block = earlier.get(place).block();
    long offset = part.offset() - block.getParamOffsetStart();
    return Nd4jTensors.wrap(block.getUpdaterView()).split(count).stream()
        .map(all -> all.slice(offset, part.length()))
        .toList();
  }

  @Override
  public void update(Round round, Consumer<Tensor> sum) {
    int iteration = BaseOptimizer.getIterationCount(model);
    int epoch = BaseOptimizer.getEpochCount(model);
    shards.values().forEach(Dl4jShards::followUpdater);
    rule = rule == null ? new UpdateRule(updater, List.copyOf(shards.values())) : rule;
    if (!model.conf().isMiniBatch()) {
      rule.divide(1 / round.totalWeight());
    }
    normalize(sum);
    rule.penalize(iteration, epoch);
    rule.runUpdaters(iteration, epoch);
    rule.decayWeights(iteration, epoch);
    shards
        .values()
        .forEach(shard -> shard.state().getParamView().subi(shard.state().getGradView()));
  }

  /** Switches a shard to its layer's current updater, which the program may have replaced since the last step. */
  @SuppressWarnings("ReferenceEquality") // An equal updater may be changed later.
  private static void followUpdater(Parameter shard) {
    UpdaterBlock block = shard.block();
    IUpdater running = block.getGradientUpdater().getConfig();
    IUpdater wanted = shard.updater();
    if (wanted != running) {
      if (wanted.getClass() != running.getClass()) {
        throw new IllegalStateException(
            String.format(
                Locale.ROOT,
                "%s has changed from %s to %s while sharded; close the replica first",
                shard.name(),
                running.getClass().getSimpleName(),
                wanted.getClass().getSimpleName()));
      }
      block.setGradientUpdater(wanted.instantiate(block.getUpdaterView(), false));
    }
  }

  private static GradientNormalization normalization(Parameter parameter) {
    GradientNormalization set = parameter.layer().getConfig().getGradientNormalization();
    return set == null || parameter.isFrozen() ? GradientNormalization.None : set;
  }

  /** For each parameter, returns the index of the first parameter with which it shares a norm, or -1 if it needs no norm. */
  @SuppressWarnings("ReferenceEquality") // A layer's equals compares weights.
  private int[] normPlaces() {
    int[] first = new int[wholes.size()];
    for (int i = 0; i < first.length; i++) {
      Parameter whole = wholes.get(i);
      first[i] =
          switch (normalization(whole)) {
            case None, ClipElementWiseAbsoluteValue -> -1;
            case RenormalizeL2PerParamType, ClipL2PerParamType -> i;
            case RenormalizeL2PerLayer, ClipL2PerLayer ->
                i > 0 && first[i - 1] >= 0 && wholes.get(i - 1).layer() == whole.layer()
                    ? first[i - 1]
                    : i;
          };
    }
    return first;
  }

  /** Applies DL4J's gradient normalization. A norm spans the shards of all workers, so one extra round sums the squares for all norms together. */
  private void normalize(Consumer<Tensor> sum) {
    int[] normPlaces = normPlaces();
    float[] squares = new float[normPlaces.length];
    shards.forEach(
        (place, shard) -> {
          if (normPlaces[place] >= 0) {
            squares[normPlaces[place]] +=
                (float) Math.pow(shard.state().getGradView().norm2Number().doubleValue(), 2);
          }
        });
    if (Arrays.stream(normPlaces).anyMatch(place -> place >= 0)) {
      sum.accept(Tensor.wrap(squares));
    }
    shards.forEach(
        (place, shard) -> {
          INDArray gradient = shard.state().getGradView();
          double limit = shard.layer().getConfig().getGradientNormalizationThreshold();
          double norm = normPlaces[place] < 0 ? 0 : Math.sqrt(squares[normPlaces[place]]);
          switch (normalization(shard)) {
            case ClipElementWiseAbsoluteValue ->
                Transforms.min(Transforms.max(gradient, -limit, false), limit, false);
            case RenormalizeL2PerLayer, RenormalizeL2PerParamType ->
                gradient.divi(norm == 0 ? LEAST_NORM : norm);
            case ClipL2PerLayer, ClipL2PerParamType ->
                gradient.muli(norm > limit ? limit / norm : 1);
            default -> {}
          }
        });
  }
}
