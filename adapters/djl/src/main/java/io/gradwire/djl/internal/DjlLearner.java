package io.gradwire.djl.internal;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.training.internal.Hyperparameter;
import io.gradwire.training.internal.Learner;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Exposes a DJL block and its optimizer to a replica. The gradient tensor is the concatenation of the parameters' own gradients. A DJL optimizer computes and applies an update in one call, so {@link #computeUpdate} already changes the weights. */
final class DjlLearner implements Learner {
  private final NDManager manager;
  private final Object block;
  private final UpdateRule rule;
  private final List<Slot> slots;
  private final List<Slot> optimized;
  private final Layout layout;
  private final List<String> firstRates;
  private final List<Mirror> state = new ArrayList<>();
  private final @Nullable DjlShards shards;
  private Tensor gradient;
  private Counts counts;

  /** The cached weights, or null if the arrays may have changed. They are read only on demand, because on a GPU reading them makes a copy. */
  private @Nullable Tensor weights;

  private @Nullable Tensor optimizerState;
  private boolean released;

  DjlLearner(Model model, UpdateRule rule, boolean sharded) {
    this.rule = rule;
    block = model.getBlock();
    manager = model.getNDManager().newSubManager();
    try {
      slots = Slot.of(model.getBlock(), manager);
      optimized = slots.stream().filter(Slot::isOptimized).toList();
      Layout.Builder parts = Layout.builder();
      slots.forEach(
          slot -> parts.add(slot.path(), slot.kind(), slot.array().getShape().getShape()));
      layout = parts.build();
      counts = new Counts(rule.fields().updates(), 0);
      firstRates = rule.describeFirstRates(optimized);
      rule.tryOut(manager);
      shards = sharded ? new DjlShards(manager, slots, rule) : null;
      if (!sharded && !rule.isMomentumInCompression()) {
        for (Slot slot : optimized) {
          rule.fields()
              .state(slot.id(), slot.array())
              .forEach(array -> state.add(new Mirror(manager, array)));
        }
      }
      gradient = join(slots.stream().map(Slot::gradient).toList());
    } catch (RuntimeException e) {
      manager.close();
      throw e;
    }
  }

  private static Tensor join(List<Mirror> mirrors) {
    return Tensor.concat(mirrors.stream().map(Mirror::tensor).toList());
  }

  DjlShards shards() {
    return requireNonNull(shards);
  }

  /** Called once the replica is open. Drops the optimizer state that the compression or the shards have replaced. */
  void attached() {
    if (shards != null) {
      shards.takeOver();
    } else if (rule.isMomentumInCompression()) {
      optimized.forEach(slot -> rule.fields().dropState(slot.id()));
    }
  }

  /** Gathers the gradients and running statistics of the passes since the last step into the gradient tensor. */
  void collect() {
    if (released) {
      throw new IllegalStateException(
          "the replica is closed, and this worker would train alone; use model.newTrainer for"
              + " that");
    }
    slots.forEach(Slot::collect);
    gradient = join(slots.stream().map(Slot::gradient).toList());
  }

  /** Whether any trainable parameter has a nonzero gradient. Also true if no parameter is trainable. */
  boolean hasGradient() {
    float[] tile = new float[1024];
    for (Slot slot : optimized) {
      Tensor tensor = slot.gradient().tensor();
      for (long at = 0; at < tensor.length(); at += tile.length) {
        int count = (int) Math.min(tile.length, tensor.length() - at);
        tensor.read(at, tile, 0, count);
        if (IntStream.range(0, count).anyMatch(i -> tile[i] != 0)) {
          return true;
        }
      }
    }
    return optimized.isEmpty();
  }

  /** Zeroes the gradients, because PyTorch adds each backward pass to the existing values. */
  void clearGradient() {
    optimized.forEach(slot -> slot.gradient().clear());
  }

  /** Saves the collected gradient, runs {@code work}, which may overwrite it, and restores it. Returns false if the gradient was all zeros. */
  boolean withoutGradient(Runnable work) {
    List<Slot> held = hasGradient() ? optimized : List.of();
    try (NDManager scope = manager.newSubManager()) {
      List<NDArray> copies =
          held.stream()
              .map(slot -> Mirror.keep(scope, slot.gradient().array().duplicate()))
              .toList();
      clearGradient();
      work.run();
      for (int i = 0; i < held.size(); i++) {
        Mirror.copy(copies.get(i), held.get(i).gradient().array());
      }
    }
    return !held.isEmpty();
  }

  void countEpoch() {
    counts = new Counts(counts.step(), counts.epoch() + 1);
  }

  @Override
  public byte[] randomState() {
    return TorchGenerator.reseed(manager);
  }

  @Override
  public void setRandomState(byte[] saved) {
    TorchGenerator.restore(manager, saved);
  }

  @Override
  public Layout layout() {
    return layout;
  }

  @Override
  public Tensor weights() {
    if (weights == null) {
      slots.forEach(Slot::readWeights);
      weights = join(slots.stream().map(Slot::weights).toList());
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
      state.forEach(Mirror::pull);
      optimizerState = join(state);
    }
    return optimizerState;
  }

  @Override
  public void overwritten() {
    if (weights != null) {
      slots.forEach(Slot::writeWeights);
    }
    if (optimizerState != null) {
      state.forEach(Mirror::push);
    }
  }

  @Override
  public List<String> describeOptimizer() {
    return Stream.concat(rule.describe(optimized).stream(), firstRates.stream()).toList();
  }

  @Override
  public Map<String, Hyperparameter> hyperparameters() {
    return optimized.isEmpty() ? Map.of() : rule.fields().hyperparameters(optimized.get(0).id());
  }

  @Override
  public Object holder() {
    return block;
  }

  @Override
  public Counts counts() {
    return counts;
  }

  @Override
  public void setCounts(Counts next) {
    counts = next;
    rule.setUpdates(optimized, Math.toIntExact(next.step()));
  }

  @Override
  public void refresh() {
    reread();
  }

  @Override
  public void reread() {
    weights = null;
    optimizerState = null;
  }

  @Override
  public void prepare() {
    optimized.forEach(rule::prepare);
  }

  @Override
  public void computeUpdate(Round round) {
    if (shards != null) {
      return;
    }
    refresh();
    for (Slot slot : slots) {
      if (slot.isOptimized()) {
        slot.gradient().push();
        rule.update(slot.id(), slot.array(), slot.gradient().array());
      } else if (slot.kind() == Layout.Kind.STATISTIC) {
        slot.moveStatistic();
      }
    }
  }

  /** Does nothing, because DJL changes the weights only in an update. */
  @Override
  public void skipBatches(int count) {}

  @Override
  public void applyUpdate() {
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
