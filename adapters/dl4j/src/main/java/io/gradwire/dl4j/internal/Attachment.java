package io.gradwire.dl4j.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.compress.Compression;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.internal.Momentum;
import io.gradwire.training.internal.SteppedReplica;
import io.gradwire.training.internal.SynchronousReplica;
import org.deeplearning4j.earlystopping.trainer.BaseEarlyStoppingTrainer;
import org.deeplearning4j.nn.api.Model;
import org.deeplearning4j.nn.api.OptimizationAlgorithm;
import org.deeplearning4j.nn.gradient.Gradient;
import org.deeplearning4j.nn.updater.BaseMultiLayerUpdater;
import org.deeplearning4j.nn.workspace.ArrayType;
import org.deeplearning4j.nn.workspace.LayerWorkspaceMgr;
import org.deeplearning4j.optimize.api.BaseTrainingListener;
import org.jspecify.annotations.Nullable;
import org.nd4j.linalg.api.memory.MemoryWorkspace;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;

/** Connects a DL4J model to a replica through two hooks. A custom updater runs each step on the replica. This listener ends epochs, and reinstalls the updater before a step if DL4J has replaced it. */
public final class Attachment extends BaseTrainingListener implements Dl4jLearner.Hooks {
  private final Network network;
  private final Dl4jLearner learner;
  private final SteppedReplica replica;
  private final PinnedListeners listeners;

  private final boolean sharded;

  /** A step's failure that an {@code EarlyStoppingTrainer} has caught. Closing the replica rethrows it. */
  private @Nullable RuntimeException swallowed;

  /** Attaches the model with sharding. Its unsharded updater state, if it has any, is dropped once the shards have copied it. */
  private Attachment(
      Network network,
      Communicator world,
      ReplicaOptions options,
      @Nullable BaseMultiLayerUpdater<?> earlier) {
    this.network = network;
    sharded = true;
    // Throws if the compression needs a reducer. This must come before the adapter looks for the
    // model's momentum.
    world.compressed(options.compression());
    learner =
        new Dl4jLearner(network, network.stateless(this::update), options.compression(), this);
    Dl4jShards shards = new Dl4jShards(network.model(), learner, earlier);
    replica = new SynchronousReplica(world, learner, options, shards);
    shards.forgetEarlierState();
    network.setUpdater(learner.updater());
    listeners = PinnedListeners.install(network, this);
  }

  private Attachment(Network network, Communicator world, ReplicaOptions options) {
    this.network = network;
    sharded = false;
    Compression compression = options.compression();
    boolean takesMomentum = Momentum.isOwnedBy(compression);
    learner = new Dl4jLearner(network, requireNonNull(network.updater(true)), compression, this);
    requireMiniBatch(network.model(), compression);
    replica =
        SteppedReplica.open(
            world,
            learner,
            ReplicaOptions.of(learner.compression()).batchesPerRound(options.batchesPerRound()));
    INDArray state = learner.updater().getStateViewArray();
    if (takesMomentum && state != null) {
      // The compressor starts with zero momentum, and the model's would be stale by the time it is
      // detached.
      state.assign(0);
    }
    hook(state);
    listeners = PinnedListeners.install(network, this);
  }

  static void requireMiniBatch(Model model, Compression compression) {
    if (Momentum.isOwnedBy(compression) && !model.conf().isMiniBatch()) {
      throw Momentum.refusal(
          compression, "miniBatch(false) makes the step depend on the others' batches");
    }
  }

  /** Initializes the model, and throws if a group cannot train it. */
  static void requireAttachable(Network network) {
    Model model = network.model();
    if (PinnedListeners.isOn(network)) {
      throw new IllegalArgumentException("the model is attached already; close its replica first");
    }
    model.init();
    if (model.numParams() == 0) {
      throw new IllegalArgumentException("the model has no parameters to train");
    }
    if (model.conf().getOptimizationAlgo() != OptimizationAlgorithm.STOCHASTIC_GRADIENT_DESCENT) {
      throw new IllegalArgumentException(
          model.conf().getOptimizationAlgo()
              + " does a line search on each rank's own loss; use STOCHASTIC_GRADIENT_DESCENT");
    }
    // Gives the model a solver if it has none, without allocating an updater.
    network.setUpdater(network.updater(false));
    if (model.getOptimizer().getGradientsAccumulator() != null) {
      throw new IllegalArgumentException(
          "the model shares gradients through a GradientsAccumulator already; remove that");
    }
  }

  public static Replica attach(Model model, Communicator world, ReplicaOptions asked) {
    ReplicaOptions options = SteppedReplica.suit(world, asked);
    Network network = Network.of(model);
    try (MemoryWorkspace outside = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
      requireAttachable(network);
      BaseMultiLayerUpdater<?> present = network.updater(false);
      return (options.shardedWeights().isPresent()
              ? new Attachment(network, world, options, present)
              : new Attachment(network, world, options))
          .replica;
    }
  }

  private void hook(@Nullable INDArray state) {
    learner.use(network.install(state, this::update));
  }

  /** Returns the state of the model's current updater. After {@code clear()} the model has no updater, so the state of the last hooked one is used. */
  private @Nullable INDArray currentState() {
    BaseMultiLayerUpdater<?> current = network.updater(false);
    if (current != null) {
      return current.getStateViewArray();
    }
    // The configuration may have changed since, so the old state may have the wrong size.
    INDArray fresh = requireNonNull(network.updater(true)).getStateViewArray();
    INDArray ours = learner.updater().getStateViewArray();
    return fresh != null && ours != null && fresh.length() == ours.length() ? ours : fresh;
  }

  @Override
  @SuppressWarnings("ReferenceEquality") // An updater's equals compares states.
  public void restore() {
    if (network.updater(false) != learner.updater()
        || learner.updater().getFlattenedGradientsView() != learner.flatGradient()) {
      try (MemoryWorkspace outside = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
        if (sharded) {
          learner.use(network.stateless(this::update));
          network.setUpdater(learner.updater());
        } else {
          hook(currentState());
        }
      }
    }
  }

  private void update(Gradient gradient, int batchSize, LayerWorkspaceMgr workspaces) {
    if (!Nd4jTensors.startTogether(gradient.gradient(), learner.flatGradient())) {
      throw new IllegalArgumentException(
          "an attached model can only apply its own gradient; close the replica before applying"
              + " another model's");
    }
    try (MemoryWorkspace scratch = workspaces.notifyScopeEntered(ArrayType.UPDATER_WORKING_MEM)) {
      learner.rule().divide(batchSize);
      replica.batch(batchSize);
    } catch (RuntimeException e) {
      throw remembered(e);
    }
  }

  private RuntimeException remembered(RuntimeException failure) {
    swallowed = isInEarlyStopping() ? failure : swallowed;
    return failure;
  }

  private static boolean isInEarlyStopping() {
    return StackWalker.getInstance(StackWalker.Option.RETAIN_CLASS_REFERENCE)
        .walk(
            frames ->
                frames.anyMatch(
                    frame -> frame.getDeclaringClass() == BaseEarlyStoppingTrainer.class));
  }

  @Override
  public void onGradientCalculation(Model model) {
    if (model == network.model()) {
      try {
        restore();
      } catch (RuntimeException e) {
        throw remembered(e);
      }
    }
  }

  @Override
  public void onEpochEnd(Model model) {
    if (model == network.model()) {
      replica.endEpoch();
    }
  }

  @Override
  public void remove() {
    try (MemoryWorkspace outside = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
      if (sharded) {
        network.setUpdater(null);
      } else {
        network.install(currentState(), null);
      }
    }
    listeners.uninstall();
    if (swallowed != null) {
      String message =
          "training has failed, and DL4J's EarlyStoppingTrainer has returned as if it had ended: "
              + swallowed.getMessage();
      RuntimeException failure =
          swallowed instanceof GroupLostException
              ? new GroupLostException(message)
              : new IllegalStateException(message);
      failure.initCause(swallowed);
      throw failure;
    }
  }
}
