package io.gradwire.djl.internal;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.types.DataType;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.SymbolBlock;
import ai.djl.training.TrainingConfig;
import ai.djl.training.optimizer.Optimizer;
import io.gradwire.Communicator;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ReplicaDriver;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * Connects a DJL block and its optimizer to a replica, for {@code ReplicaTrainer} and {@link
 * DjlStage}. The caller runs the forward and backward passes, and then calls {@link #step}.
 */
public final class DjlBlockReplica {
  private final DjlModelAdapter adapter;
  private final ReplicaDriver replica;
  private boolean gradientsChecked;

  /** Opens a replica for an initialized block, which makes the models of all ranks equal. */
  public DjlBlockReplica(
      Model model, Optimizer optimizer, Communicator world, ReplicaOptions options) {
    adapter = new DjlModelAdapter(model, optimizer, options);
    replica = adapter.openReplica(world, options);
  }

  /**
   * Makes the checks that are possible before the block is initialized, and lets the engine set the
   * model up as for a new trainer, which includes setting the initializers. Frozen parameters stay
   * frozen.
   */
  public static void prepare(Model model, TrainingConfig config, ReplicaOptions options) {
    requireUsableType(model);
    Device modelDevice = model.getNDManager().getDevice();
    if (!List.of(config.getDevices()).equals(List.of(modelDevice))) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the model is on %s and is to train on %s, but a worker trains on its model's device"
                  + " alone; start a worker for each device, and give that to both"
                  + " Model.newInstance and optDevices",
              modelDevice,
              Arrays.toString(config.getDevices())));
    }
    new DjlUpdateRule(config.getOptimizer(), options);
    List<Parameter> frozen = findUserFrozenParameters(model.getBlock());
    model.newTrainer(new DelegatingTrainingConfig(config, List.of())).close();
    // The engine unfreezes every parameter of a loaded model.
    frozen.forEach(parameter -> parameter.freeze(true));
  }

  /**
   * Returns the parameters that the user has frozen. Loading a TorchScript block freezes all of its
   * parameters, so a fully frozen one counts as having none. Loading any other block freezes
   * nothing.
   */
  private static List<Parameter> findUserFrozenParameters(@Nullable Block block) {
    List<Parameter> all = block == null ? List.of() : block.getParameters().values();
    List<Parameter> frozen = all.stream().filter(one -> !one.requiresGradient()).toList();
    return block instanceof SymbolBlock && frozen.size() == all.size() ? List.of() : frozen;
  }

  /**
   * Rejects bfloat16. Call it before the block is initialized, where the engine would crash the
   * JVM.
   */
  public static void requireUsableType(Model model) {
    if (model.getDataType() == DataType.BFLOAT16) {
      throw new IllegalArgumentException(
          "the model is of bfloat16, which DJL's PyTorch engine cannot make; use float32 or"
              + " float16");
    }
  }

  public ReplicaDriver replica() {
    return replica;
  }

  /**
   * Takes a step with the block's gradients, which are a mean over {@code examples}, and zeroes
   * them.
   */
  public void step(double examples) {
    if (!(examples > 0 && Double.isFinite(examples))) {
      throw new IllegalArgumentException(
          "a step has " + examples + " examples; it needs a positive number");
    }
    adapter.collectGradient();
    if (!gradientsChecked && !adapter.hasGradient()) {
      throw new IllegalStateException(
          "all gradients are zero; call backward(loss) on a GradientCollector before step()");
    }
    gradientsChecked = true;
    replica.onBatch(examples);
    adapter.clearGradient();
  }

  /**
   * Like {@link #step}, but accepts all-zero gradients, which a pipeline stage may get from the
   * later stages.
   */
  void stepEvenIfZero(double examples) {
    gradientsChecked = true;
    step(examples);
  }

  /** Zeroes the gradients, and undoes what the passes have done to running statistics. */
  void discardGradient() {
    adapter.collectGradient();
    adapter.clearGradient();
  }

  /**
   * Ends an epoch together with the other ranks. Gradients that no step has used are kept for the
   * next step, as in DJL's own trainer. Returns whether there are any such gradients.
   */
  public boolean endEpoch() {
    adapter.collectGradient();
    return adapter.runPreservingGradient(replica::endEpoch);
  }
}
