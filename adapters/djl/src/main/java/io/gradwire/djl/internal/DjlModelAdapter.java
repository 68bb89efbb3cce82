package io.gradwire.djl.internal;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.training.optimizer.Optimizer;
import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.Hyperparameter;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.OptimizerTraits;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.adapter.SgdMomentum;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Exposes a DJL block and its optimizer to a replica. The gradient tensor is the concatenation of
 * the parameters' own gradients. A DJL optimizer computes and applies an update in one call, so
 * {@link #runOptimizer} already changes the weights.
 */
final class DjlModelAdapter implements ModelAdapter {
  private final NDManager manager;
  private final Object block;
  private final DjlUpdateRule rule;
  private final List<DjlParameter> parameters;
  private final List<DjlParameter> trainable;
  private final Layout layout;
  private final List<String> initialRates;
  private final List<NDArrayTensor> optimizerArrays = new ArrayList<>();
  private final @Nullable DjlShardedOptimizer shards;
  private Tensor gradient;

  /**
   * The cached weights, or null if the arrays may have changed. They are read only on demand,
   * because on a GPU reading them makes a copy.
   */
  private @Nullable Tensor weights;

  private @Nullable Tensor optimizerState;
  private boolean released;

  DjlModelAdapter(Model model, Optimizer optimizer, ReplicaOptions options) {
    boolean sharded = options.shardedWeights().isPresent();
    rule = new DjlUpdateRule(optimizer, options);
    block = model.getBlock();
    manager = model.getNDManager().newSubManager();
    try {
      parameters = DjlParameter.listAll(model.getBlock(), manager);
      trainable = parameters.stream().filter(DjlParameter::isTrainable).toList();
      Layout.Builder parts = Layout.builder();
      parameters.forEach(
          parameter ->
              parts.add(
                  parameter.path(), parameter.kind(), parameter.array().getShape().getShape()));
      layout = parts.build();

      initialRates = rule.describeInitialRates(trainable);
      rule.internals().probe(manager);
      shards = sharded ? new DjlShardedOptimizer(manager, parameters, rule) : null;
      if (!sharded && !rule.isMomentumInCompression()) {
        for (DjlParameter parameter : trainable) {
          rule.internals()
              .state(parameter.id(), parameter.array())
              .forEach(array -> optimizerArrays.add(new NDArrayTensor(manager, array)));
        }
      }
      gradient = concat(parameters.stream().map(DjlParameter::gradient).toList());
    } catch (RuntimeException e) {
      manager.close();
      throw e;
    }
  }

  private static Tensor concat(List<NDArrayTensor> arrays) {
    return Tensor.concat(arrays.stream().map(NDArrayTensor::tensor).toList());
  }

  /**
   * Opens the replica, and drops the optimizer state that the shards or the compression replace.
   */
  ReplicaDriver openReplica(Communicator world, ReplicaOptions options) {
    if (shards != null) {
      ReplicaDriver replica = ReplicaDriver.openSharded(world, this, options, shards);
      shards.installShardState();
      return replica;
    }
    ReplicaDriver replica = ReplicaDriver.open(world, this, options);
    if (rule.isMomentumInCompression()) {
      trainable.forEach(parameter -> rule.internals().dropState(parameter.id()));
    }
    return replica;
  }

  /**
   * Gathers the gradients and running statistics of the passes since the last step into the
   * gradient tensor.
   */
  void collectGradient() {
    if (released) {
      throw new IllegalStateException(
          "the replica is closed, and this worker would train alone; use model.newTrainer for"
              + " that");
    }
    parameters.forEach(DjlParameter::collectGradient);
    gradient = concat(parameters.stream().map(DjlParameter::gradient).toList());
  }

  /**
   * Whether any trainable parameter has a nonzero gradient. Also true if no parameter is trainable.
   */
  boolean hasGradient() {
    float[] tile = new float[1024];
    for (DjlParameter parameter : trainable) {
      Tensor tensor = parameter.gradient().tensor();
      for (long offset = 0; offset < tensor.length(); offset += tile.length) {
        int count = (int) Math.min(tile.length, tensor.length() - offset);
        tensor.read(offset, tile, 0, count);
        if (IntStream.range(0, count).anyMatch(i -> tile[i] != 0)) {
          return true;
        }
      }
    }
    return trainable.isEmpty();
  }

  /** Zeroes the gradients, because PyTorch adds each backward pass to the existing values. */
  void clearGradient() {
    trainable.forEach(parameter -> parameter.gradient().clear());
  }

  /**
   * Saves the collected gradient, runs {@code work}, which may overwrite it, and restores it.
   * Returns false if the gradient was all zeros.
   */
  boolean runPreservingGradient(Runnable work) {
    List<DjlParameter> preserved = hasGradient() ? trainable : List.of();
    try (NDManager scope = manager.newSubManager()) {
      List<NDArray> copies =
          preserved.stream()
              .map(
                  parameter ->
                      NDArrayTensor.attachTo(scope, parameter.gradient().array().duplicate()))
              .toList();
      clearGradient();
      work.run();
      for (int i = 0; i < preserved.size(); i++) {
        NDArrayTensor.copy(copies.get(i), preserved.get(i).gradient().array());
      }
    }
    return !preserved.isEmpty();
  }

  @Override
  public byte[] randomState() {
    return TorchRandomState.reseed(manager);
  }

  @Override
  public void setRandomState(byte[] saved) {
    TorchRandomState.restore(manager, saved);
  }

  @Override
  public Layout layout() {
    return layout;
  }

  @Override
  public Tensor weights() {
    if (weights == null) {
      parameters.forEach(DjlParameter::readWeights);
      weights = concat(parameters.stream().map(DjlParameter::weights).toList());
    }
    return weights;
  }

  @Override
  public Tensor gradient() {
    return gradient;
  }

  @Override
  public Tensor optimizerState() {
    if (optimizerState == null) {
      optimizerArrays.forEach(NDArrayTensor::copyFromArray);
      optimizerState = concat(optimizerArrays);
    }
    return optimizerState;
  }

  @Override
  public void onOverwritten() {
    if (weights != null) {
      parameters.forEach(DjlParameter::writeWeights);
    }
    if (optimizerState != null) {
      optimizerArrays.forEach(NDArrayTensor::copyToArray);
    }
  }

  @Override
  public List<String> describeOptimizer() {
    return Stream.concat(rule.describe(trainable).stream(), initialRates.stream()).toList();
  }

  @Override
  public Map<String, Hyperparameter> hyperparameters() {
    return trainable.isEmpty() ? Map.of() : rule.internals().hyperparameters(trainable.get(0).id());
  }

  @Override
  public Object modelObject() {
    return block;
  }

  @Override
  public SgdMomentum handOverMomentum(Compression compression) {
    return rule.momentum();
  }

  @Override
  public OptimizerTraits optimizerTraits() {
    return rule.traits();
  }

  @Override
  public long stepCount() {
    return rule.internals().updateCount();
  }

  @Override
  public void setCounts(long steps, long epochs) {
    rule.internals().setUpdateCount(trainable, Math.toIntExact(steps));
  }

  @Override
  public void refresh() {
    weights = null;
    optimizerState = null;
  }

  @Override
  public void prepareGradient() {
    trainable.forEach(rule::prepareGradient);
  }

  @Override
  public void runOptimizer(Round round) {
    refresh();
    for (DjlParameter parameter : parameters) {
      if (parameter.isTrainable()) {
        parameter.gradient().copyToArray();
        rule.update(parameter.id(), parameter.array(), parameter.gradient().array());
      } else if (parameter.kind() == Layout.Kind.STATISTIC) {
        parameter.updateStatistic();
      }
    }
  }

  /** The weights have changed already. The next backward pass must start from zero. */
  @Override
  public void applyPendingUpdate() {
    clearGradient();
  }

  @Override
  public void release() {
    released = true;
    if (shards != null) {
      shards.release();
    }
    manager.close();
  }
}
