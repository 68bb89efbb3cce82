package io.gradwire.dl4j.internal;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.internal.Hyperparameter;
import io.gradwire.training.internal.Learner;
import io.gradwire.training.internal.Momentum;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.updater.BaseMultiLayerUpdater;
import org.deeplearning4j.optimize.solvers.BaseOptimizer;
import org.jspecify.annotations.Nullable;
import org.nd4j.linalg.api.memory.MemoryWorkspace;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.api.rng.Random;
import org.nd4j.linalg.factory.Nd4j;

/** A DL4J model as a learner. Its tensors view DL4J's flat arrays, so no gradient is copied. */
final class Dl4jLearner implements Learner {
  /** What ties the model to its replica. */
  interface Hooks {
    void restore();

    void remove();
  }

  private final Network network;
  private final Model model;
  private final Compression compression;
  private final boolean momentumInCompression;

  /** What the compression has taken over from the model, if anything. */
  private final @Nullable Momentum momentum;

  private final Hooks hooks;
  private final Layout layout;
  private BaseMultiLayerUpdater<?> updater;
  private UpdateRule rule;
  private INDArray flatGradient;
  private Tensor gradient;

  Dl4jLearner(
      Network network, BaseMultiLayerUpdater<?> updater, Compression compression, Hooks hooks) {
    this.network = network;
    this.compression = compression;
    momentumInCompression = Momentum.isOwnedBy(compression);
    momentum = momentumInCompression ? new UpdateRule(updater).momentumFor(compression) : null;
    this.hooks = hooks;
    model = network.model();
    use(updater);
    layout = Parameter.layout(rule.parameters(), momentumInCompression);
  }

  /** Follows the model to a new updater, and to a new flat gradient if it has one. */
  void use(BaseMultiLayerUpdater<?> newUpdater) {
    UpdateRule newRule = new UpdateRule(newUpdater);
    if (momentum != null && !newRule.momentumFor(compression).equals(momentum)) {
      throw Momentum.refusal(compression, "the model's momentum has changed since it was attached");
    }
    updater = newUpdater;
    rule = newRule;
    flatGradient = newUpdater.getFlattenedGradientsView();
    gradient = Nd4jTensors.wrap(flatGradient);
  }

  /** The compression, with what it takes from the model filled in. */
  Compression compression() {
    return momentum == null ? compression : momentum.handTo(compression);
  }

  BaseMultiLayerUpdater<?> updater() {
    return updater;
  }

  INDArray flatGradient() {
    return flatGradient;
  }

  UpdateRule rule() {
    return rule;
  }

  @Override
  public byte[] randomState() {
    Random random = Nd4j.getRandom();
    return ByteBuffer.allocate(2 * Long.BYTES)
        .order(ByteOrder.LITTLE_ENDIAN)
        .putLong(random.rootState())
        .putLong(random.nodeState())
        .array();
  }

  @Override
  public void setRandomState(byte[] state) {
    if (state.length == 2 * Long.BYTES) {
      ByteBuffer in = ByteBuffer.wrap(state).order(ByteOrder.LITTLE_ENDIAN);
      Nd4j.getRandom().setStates(in.getLong(), in.getLong());
    }
  }

  @Override
  public Layout layout() {
    return layout;
  }

  @Override
  public Tensor weights() {
    return Nd4jTensors.wrap(model.params());
  }

  @Override
  public Tensor gradient() {
    return gradient;
  }

  @Override
  public Tensor optimizerState() {
    INDArray state = updater.getStateViewArray();
    return state == null || momentumInCompression
        ? Tensor.concat(List.of())
        : Nd4jTensors.wrap(state);
  }

  @Override
  public List<String> describeOptimizer() {
    return rule.parameters().stream()
        .filter(Parameter::isOptimized)
        .flatMap(Parameter::describe)
        .toList();
  }

  @Override
  public Map<String, Hyperparameter> hyperparameters() {
    return Dl4jHyperparameters.of(network, layout, rule.parameters());
  }

  @Override
  public Optional<List<Object>> hyperparameterValues() {
    return Optional.of(HyperparameterValues.of(network, rule.parameters()));
  }

  @Override
  @SuppressWarnings("try") // A workspace acts by being open.
  public void hyperparametersChanged() {
    // Each shard has a block of its own.
    if (!(updater instanceof StatelessUpdater)) {
      try (MemoryWorkspace outside = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
        hooks.restore();
        network.rebuildUpdater();
        hooks.restore();
      }
    }
  }

  private int iteration() {
    return BaseOptimizer.getIterationCount(model);
  }

  private int epoch() {
    return BaseOptimizer.getEpochCount(model);
  }

  @Override
  public Object holder() {
    return model;
  }

  @Override
  public Counts counts() {
    return new Counts(iteration(), epoch());
  }

  @Override
  public void setCounts(Counts counts) {
    network.setCounts(Math.toIntExact(counts.step()), Math.toIntExact(counts.epoch()));
  }

  @Override
  public void prepare() {
    if (momentumInCompression) {
      rule.normalizeAndPenalize(iteration(), epoch());
    }
  }

  @Override
  public void computeUpdate(Round round) {
    if (updater instanceof StatelessUpdater) {
      // The shards have been updated and gathered, and the zeros in the gradient must stay.
      return;
    }
    if (momentumInCompression) {
      rule.multiplyByRates(iteration(), epoch());
    } else {
      if (!model.conf().isMiniBatch()) {
        // Such a model steps by the sum over all examples.
        rule.divide(1 / round.totalWeight());
      }
      rule.normalizeAndPenalize(iteration(), epoch());
      rule.runUpdaters(iteration(), epoch());
    }
    rule.decayWeights(iteration(), epoch());
  }

  /** Constraints run after every batch, and running one twice is not the same as once. */
  @Override
  public void skipBatches(int count) {
    for (int i = 0; i < count; i++) {
      model.applyConstraints(iteration() + 1, epoch());
    }
  }

  @Override
  public void applyUpdate() {
    model
        .getOptimizer()
        .getStepFunction()
        .step(model.params(), flatGradient.reshape(flatGradient.length()));
    skipBatches(1);
  }

  @Override
  public void release() {
    hooks.remove();
  }

  @Override
  public void refresh() {
    hooks.restore();
  }
}
