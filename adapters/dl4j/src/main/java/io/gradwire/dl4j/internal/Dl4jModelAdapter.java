package io.gradwire.dl4j.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.adapter.Hyperparameter;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.OptimizerTraits;
import io.gradwire.training.adapter.SgdMomentum;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.updater.BaseMultiLayerUpdater;
import org.jspecify.annotations.Nullable;
import org.nd4j.linalg.api.memory.MemoryWorkspace;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.api.rng.Random;
import org.nd4j.linalg.factory.Nd4j;

/**
 * Exposes a DL4J model and its updater to a replica. The tensors view DL4J's flat arrays, so no
 * gradient is copied.
 */
final class Dl4jModelAdapter implements ModelAdapter {
  /**
   * The hooks that connect the model to its replica: {@code reinstall} puts back any that DL4J has
   * dropped, and {@code uninstall} removes them when the replica closes.
   */
  interface Hooks {
    void reinstall();

    void uninstall();
  }

  private final Dl4jModelFacade facade;
  private final Model model;
  private final Compression compression;

  /** The momentum that the compression has taken over from the model, or null. */
  private final @Nullable SgdMomentum momentum;

  private final Hooks hooks;
  private final Layout layout;

  private Dl4jUpdateRule rule;
  private INDArray flatGradient;
  private Tensor gradient;

  /** Whether the current updater is known to have the momentum that was handed over. */
  private boolean momentumChecked;

  Dl4jModelAdapter(
      Dl4jModelFacade facade,
      BaseMultiLayerUpdater<?> updater,
      Compression compression,
      Hooks hooks) {
    this.facade = facade;
    this.compression = compression;
    this.hooks = hooks;
    model = facade.model();
    switchUpdater(updater);
    momentum = SgdMomentum.isAppliedBy(compression) ? rule.momentumFor(compression) : null;
    layout = Dl4jParameter.layout(rule.parameters(), momentum != null);
  }

  /** Switches to the model's new updater, and to that updater's flat gradient. */
  void switchUpdater(BaseMultiLayerUpdater<?> newUpdater) {
    momentumChecked = false;

    rule = new Dl4jUpdateRule(newUpdater);
    flatGradient = newUpdater.getFlattenedGradientsView();
    gradient = Nd4jTensors.wrap(flatGradient);
  }

  @Override
  public SgdMomentum handOverMomentum(Compression taker) {
    return requireNonNull(momentum);
  }

  @Override
  public OptimizerTraits optimizerTraits() {
    return rule.parameters().stream()
        .filter(Dl4jParameter::isOptimized)
        .map(parameter -> Dl4jOptimizerTraits.of(parameter.updater()))
        .reduce(OptimizerTraits::commonWith)
        .orElse(OptimizerTraits.UNKNOWN);
  }

  BaseMultiLayerUpdater<?> updater() {
    return rule.updater();
  }

  INDArray flatGradient() {
    return flatGradient;
  }

  Dl4jUpdateRule rule() {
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
    INDArray state = updater().getStateViewArray();
    return state == null || momentum != null ? Tensor.concat(List.of()) : Nd4jTensors.wrap(state);
  }

  @Override
  public List<String> describeOptimizer() {
    return rule.parameters().stream()
        .filter(Dl4jParameter::isOptimized)
        .flatMap(Dl4jParameter::describe)
        .toList();
  }

  @Override
  public Map<String, Hyperparameter> hyperparameters() {
    return Dl4jHyperparameters.of(facade, layout, rule.parameters());
  }

  @Override
  public Optional<Object> hyperparameterVersion() {
    return Optional.of(Dl4jHyperparameterSnapshot.of(facade, rule.parameters()));
  }

  @Override
  @SuppressWarnings("try") // A workspace takes effect by being open.
  public void onHyperparametersChanged() {
    // A sharded model needs no rebuild, because each shard has its own updater block.
    if (!(updater() instanceof HookedUpdater hooked && hooked.hiddenLayers() != null)) {
      try (MemoryWorkspace noWorkspace = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
        hooks.reinstall();
        facade.rebuildUpdater();
        hooks.reinstall();
      }
    }
  }

  @Override
  public Object modelObject() {
    return model;
  }

  @Override
  public long stepCount() {
    return rule.iteration();
  }

  @Override
  public OptionalLong epochCount() {
    return OptionalLong.of(rule.epoch());
  }

  @Override
  public void setCounts(long steps, long epochs) {
    facade.setCounts(Math.toIntExact(steps), Math.toIntExact(epochs));
  }

  @Override
  public void prepareGradient() {
    if (momentum != null) {
      requireSameMomentum();
      rule.prepareForMomentum();
    }
  }

  private void requireSameMomentum() {
    if (!momentumChecked && !rule.momentumFor(compression).equals(momentum)) {
      throw SgdMomentum.unsupportedOptimizer(
          compression, "the model's momentum has changed since it was attached");
    }
    momentumChecked = true;
  }

  /** Leaves the update in the gradient, which DL4J then subtracts from the weights. */
  @Override
  public void runOptimizer(Round round) {
    if (momentum != null) {
      rule.finishAfterMomentum();
    } else {
      rule.computeUpdate(round, rule::normalize);
    }
  }

  @Override
  public void applyConstraints() {
    model.applyConstraints(rule.iteration() + 1, rule.epoch());
  }

  @Override
  public void applyPendingUpdate() {
    model
        .getOptimizer()
        .getStepFunction()
        .step(model.params(), flatGradient.reshape(flatGradient.length()));
    applyConstraints();
  }

  @Override
  public void release() {
    hooks.uninstall();
  }

  @Override
  public void refresh() {
    hooks.reinstall();
  }
}
