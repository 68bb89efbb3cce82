package io.gradwire.djl.internal;

import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.ShardedParameters.Shard;
import io.gradwire.training.adapter.ShardedOptimizer;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Stream;

/**
 * Runs the user's DJL optimizer on this worker's shard of each parameter. The shards are in host
 * memory, even if the model is on a GPU.
 */
final class DjlShardedOptimizer implements ShardedOptimizer {
  private record ParameterShard(
      DjlParameter parameter, NDArray weights, NDArray gradient, List<NDArray> state) {}

  private final NDManager manager;
  private final NDManager hostManager;
  private final DjlUpdateRule rule;
  private final Map<String, DjlParameter> parametersByPath = new HashMap<>();

  /** This worker's shards that are neither frozen nor empty. */
  private final Map<String, ParameterShard> shards = new LinkedHashMap<>();

  /**
   * The optimizer's unsharded state by parameter name, kept until it has been copied into the
   * shards.
   */
  private final Map<String, List<NDArrayTensor>> unshardedState = new HashMap<>();

  private boolean shardStateInstalled;

  DjlShardedOptimizer(NDManager manager, List<DjlParameter> parameters, DjlUpdateRule rule) {
    if (parameters.get(0).array().getDataType() != DataType.FLOAT32) {
      throw new IllegalArgumentException(
          "a 16-bit model cannot be sharded, because its master weights must be float32; use"
              + " float32, or do not shard");
    }
    this.manager = manager;
    this.rule = rule;
    hostManager = manager.newSubManager(Device.cpu());
    parameters.forEach(parameter -> parametersByPath.put(parameter.path(), parameter));
  }

  private NDArrayTensor zeros(long length) {
    try (NDArray array = hostManager.zeros(new Shape(length))) {
      return new NDArrayTensor(hostManager, array);
    }
  }

  @Override
  public Shard allocate(Layout.Part part, long offset, long length) {
    DjlParameter parameter = requireNonNull(parametersByPath.get(part.name()));
    boolean frozen = part.kind() == Layout.Kind.FROZEN;
    ParameterShard old = shards.remove(part.name());
    if (old != null) {
      old.weights().close();
      old.gradient().close();
      rule.internals().dropState(parameter.id());
    }
    NDArrayTensor weights = zeros(length);
    NDArrayTensor gradient = zeros(frozen ? 0 : length);
    List<NDArrayTensor> state =
        Stream.generate(() -> zeros(length))
            .limit(parameter.isTrainable() ? rule.internals().stateArrayCount() : 0)
            .toList();
    if (!frozen && length > 0) {
      List<NDArray> stateArrays = state.stream().map(NDArrayTensor::array).toList();
      shards.put(
          part.name(),
          new ParameterShard(parameter, weights.array(), gradient.array(), stateArrays));
      if (shardStateInstalled) {
        rule.internals().setState(parameter.id(), stateArrays);
      }
    }
    return ShardedOptimizer.shard(
        part,
        offset,
        weights.tensor(),
        gradient.tensor(),
        state.stream().map(NDArrayTensor::tensor).toList());
  }

  @Override
  public List<Tensor> existingState(Layout.Part part) {
    DjlParameter parameter = requireNonNull(parametersByPath.get(part.name()));
    if (!parameter.isTrainable()
        || parametersByPath.values().stream()
            .noneMatch(any -> rule.internals().hasState(any.id()))) {
      return List.of();
    }
    return unshardedState
        .computeIfAbsent(
            part.name(),
            name ->
                rule.internals().state(parameter.id(), parameter.array()).stream()
                    .map(array -> new NDArrayTensor(manager, array))
                    .toList())
        .stream()
        .map(NDArrayTensor::tensor)
        .toList();
  }

  /** Replaces the optimizer's unsharded state with the state of this worker's shards. */
  void installShardState() {
    unshardedState.values().forEach(arrays -> arrays.forEach(NDArrayTensor::close));
    unshardedState.clear();
    dropState();
    shards
        .values()
        .forEach(shard -> rule.internals().setState(shard.parameter().id(), shard.state()));
    shardStateInstalled = true;
  }

  private void dropState() {
    parametersByPath.values().forEach(parameter -> rule.internals().dropState(parameter.id()));
  }

  @Override
  public void update(Round round, Consumer<Tensor> sum) {
    for (ParameterShard shard : shards.values()) {
      if (shard.parameter().isTrainable()) {
        rule.update(shard.parameter().id(), shard.weights(), shard.gradient());
      } else {
        shard.weights().subi(shard.gradient());
      }
    }
  }

  void release() {
    if (shardStateInstalled) {
      dropState();
    }
  }
}
