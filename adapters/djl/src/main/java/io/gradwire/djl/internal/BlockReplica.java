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
import io.gradwire.training.internal.SteppedReplica;
import io.gradwire.training.internal.SynchronousReplica;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * A model's block and optimizer, tied to a replica. Whoever runs the forward and backward passes
 * calls {@link #step} after them.
 */
public final class BlockReplica {
  private final DjlLearner learner;
  private final SteppedReplica replica;
  private boolean gradientsChecked;

  private BlockReplica(DjlLearner learner, SteppedReplica replica) {
    this.learner = learner;
    this.replica = replica;
  }

  /**
   * Refuses what can be refused before the block is initialized, and does to the model what its
   * engine does for a new trainer, such as setting the initializers. What is frozen stays so.
   */
  public static void prepare(Model model, TrainingConfig config, ReplicaOptions options) {
    requireUsableType(model);
    Device own = model.getNDManager().getDevice();
    if (!List.of(config.getDevices()).equals(List.of(own))) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the model is on %s and is to train on %s, but a worker trains on its model's device"
                  + " alone; start a worker for each device, and give that to both"
                  + " Model.newInstance and optDevices",
              own,
              Arrays.toString(config.getDevices())));
    }
    new UpdateRule(config.getOptimizer(), options);
    List<Parameter> frozen = frozenByUser(model.getBlock());
    model.newTrainer(new ListenedConfig(config, List.of())).close();
    // The engine thaws all of a model that has been loaded.
    frozen.forEach(parameter -> parameter.freeze(true));
  }

  /** Loading freezes all of a TorchScript block by itself, and nothing of any other. */
  private static List<Parameter> frozenByUser(@Nullable Block block) {
    List<Parameter> all = block == null ? List.of() : block.getParameters().values();
    List<Parameter> frozen = all.stream().filter(one -> !one.requiresGradient()).toList();
    return block instanceof SymbolBlock && frozen.size() == all.size() ? List.of() : frozen;
  }

  /** Comes before the block is initialized, since the engine would end the JVM there. */
  public static void requireUsableType(Model model) {
    if (model.getDataType() == DataType.BFLOAT16) {
      throw new IllegalArgumentException(
          "the model is of bfloat16, which DJL's PyTorch engine cannot make; use float32 or"
              + " float16");
    }
  }

  /** Makes the ranks' models equal. The block has been initialized. */
  public static BlockReplica attach(
      Model model, Optimizer optimizer, Communicator world, ReplicaOptions options) {
    UpdateRule rule = new UpdateRule(optimizer, options);
    boolean sharded = options.shardedWeights().isPresent();
    if (sharded) {
      // Refuses a compression that needs a reducer.
      world.compressed(options.compression());
    }
    DjlLearner learner = new DjlLearner(model, rule, sharded);
    try {
      SteppedReplica replica =
          sharded
              ? new SynchronousReplica(world, learner, options, learner.shards())
              : SteppedReplica.open(
                  world,
                  learner,
                  ReplicaOptions.of(rule.compression()).batchesPerRound(options.batchesPerRound()));
      learner.attached();
      return new BlockReplica(learner, replica);
    } catch (RuntimeException e) {
      learner.release();
      throw e;
    }
  }

  public SteppedReplica replica() {
    return replica;
  }

  /** Takes the block's gradients as the mean over so many examples, and leaves them zero. */
  public void step(double examples) {
    if (!(examples > 0 && Double.isFinite(examples))) {
      throw new IllegalArgumentException(
          "a step has " + examples + " examples; it needs a positive number");
    }
    learner.collect();
    if (!gradientsChecked && !learner.hasGradient()) {
      throw new IllegalStateException(
          "all gradients are zero; call backward(loss) on a GradientCollector before step()");
    }
    gradientsChecked = true;
    replica.batch(examples);
    learner.clearGradient();
  }

  /** The same for a stage of a pipeline, to which the later ones may pass back only zeros. */
  void stepEvenIfZero(double examples) {
    gradientsChecked = true;
    step(examples);
  }

  /**
   * Ends an epoch together with the other ranks. Gradients that no step has taken stay for the next
   * one, as in DJL's own trainer. Returns whether there are any.
   */
  public boolean endEpoch() {
    learner.collect();
    boolean unstepped = learner.withoutGradient(replica::endEpoch);
    learner.countEpoch();
    return unstepped;
  }
}
