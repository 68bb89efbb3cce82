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
import io.gradwire.training.internal.OwnShard;
import io.gradwire.training.internal.ShardedOptimizer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Stream;

/** Runs the user's DJL optimizer on this worker's shard of each parameter. The shards are in host memory, even if the model is on a GPU. */
final class DjlShards implements ShardedOptimizer {
  private record Range(Slot slot, NDArray weights, NDArray gradient, List<NDArray> state) {}

  private final NDManager manager;
  private final NDManager host;
  private final UpdateRule rule;
  private final Map<String, Slot> slots = new HashMap<>();

  /** This worker's shards that are neither frozen nor empty. */
  private final List<Range> ranges = new ArrayList<>();

  /** The optimizer's unsharded state by parameter name, kept until it has been copied into the shards. */
  private final Map<String, List<Mirror>> earlier = new HashMap<>();

  private boolean tookOver;

  DjlShards(NDManager manager, List<Slot> all, UpdateRule rule) {
    if (all.get(0).array().getDataType() != DataType.FLOAT32) {
      throw new IllegalArgumentException(
          "a 16-bit model cannot be sharded, because its master weights must be float32; use float32, or do not shard");
    }
    this.manager = manager;
    this.rule = rule;
    host = manager.newSubManager(Device.cpu());
    all.forEach(slot -> slots.put(slot.path(), slot));
  }

  @Override
  public Memory memory() {
    return this::allocate;
  }

  private Mirror zeros(long length) {
    try (NDArray array = host.zeros(new Shape(length))) {
      return new Mirror(host, array);
    }
  }

  private Shard allocate(Layout.Part part, long offset, long length) {
    Slot slot = requireNonNull(slots.get(part.name()));
    boolean frozen = part.kind() == Layout.Kind.FROZEN;
    Mirror weights = zeros(length);
    Mirror gradient = zeros(frozen ? 0 : length);
    List<Mirror> state =
        Stream.generate(() -> zeros(length))
            .limit(slot.isOptimized() ? rule.fields().stateArrays() : 0)
            .toList();
    if (!frozen && length > 0) {
      ranges.add(
          new Range(
              slot, weights.array(), gradient.array(), state.stream().map(Mirror::array).toList()));
    }
    return new OwnShard(
        part,
        offset,
        weights.tensor(),
        gradient.tensor(),
        state.stream().map(Mirror::tensor).toList());
  }

  @Override
  public List<Tensor> earlierState(Layout.Part part) {
    Slot slot = requireNonNull(slots.get(part.name()));
    if (!slot.isOptimized()
        || slots.values().stream().noneMatch(any -> rule.fields().hasState(any.id()))) {
      return List.of();
    }
    return earlier
        .computeIfAbsent(
            part.name(),
            name ->
                rule.fields().state(slot.id(), slot.array()).stream()
                    .map(array -> new Mirror(manager, array))
                    .toList())
        .stream()
        .map(Mirror::tensor)
        .toList();
  }

  /** Replaces the optimizer's unsharded state with the state of this worker's shards. */
  void takeOver() {
    earlier.values().forEach(mirrors -> mirrors.forEach(Mirror::close));
    earlier.clear();
    dropState();
    ranges.forEach(range -> rule.fields().setState(range.slot().id(), range.state()));
    tookOver = true;
  }

  private void dropState() {
    slots.values().forEach(slot -> rule.fields().dropState(slot.id()));
  }

  @Override
  public void update(Round round, Consumer<Tensor> sum) {
    for (Range range : ranges) {
      if (range.slot().isOptimized()) {
        rule.update(range.slot().id(), range.weights(), range.gradient());
      } else {
        range.weights().subi(range.gradient());
      }
    }
  }

  void release() {
    if (tookOver) {
      dropState();
    }
  }
}
