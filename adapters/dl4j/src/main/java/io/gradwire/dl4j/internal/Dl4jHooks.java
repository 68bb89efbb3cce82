package io.gradwire.dl4j.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.adapter.SgdMomentum;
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

/**
 * Connects a DL4J model to a replica through two hooks. A custom updater runs each step on the
 * replica. This listener ends epochs, and reinstalls the updater before a step if DL4J has replaced
 * it.
 */
public final class Dl4jHooks extends BaseTrainingListener implements Dl4jModelAdapter.Hooks {
  private final Dl4jModelFacade facade;
  private final Dl4jModelAdapter adapter;
  private final ReplicaDriver replica;
  private final boolean sharded;

  /** Null until the replica has opened and the hooks are installed. */
  private @Nullable PinnedListenerCollection listeners;

  /**
   * A step's failure that an {@code EarlyStoppingTrainer} has caught. Closing the replica rethrows
   * it.
   */
  private @Nullable RuntimeException swallowedFailure;

  private Dl4jHooks(Dl4jModelFacade facade, Communicator world, ReplicaOptions options) {
    this.facade = facade;
    sharded = options.shardedWeights().isPresent();
    BaseMultiLayerUpdater<?> own = facade.updater(!sharded);
    adapter =
        new Dl4jModelAdapter(
            facade, sharded ? newUpdater(null) : requireNonNull(own), options.compression(), this);
    if (sharded) {
      Dl4jShardedOptimizer shards = new Dl4jShardedOptimizer(facade.model(), adapter, own);
      replica = ReplicaDriver.openSharded(world, adapter, options, shards);
      shards.releaseUnshardedState();
      facade.setUpdater(adapter.updater());
    } else {
      replica = ReplicaDriver.open(world, adapter, options);
      INDArray state = adapter.updater().getStateViewArray();
      if (SgdMomentum.isAppliedBy(options.compression()) && state != null) {
        // The compressor starts with zero momentum, and the model's would be stale by the time it
        // is detached.
        state.assign(0);
      }
      installUpdater(state);
    }
    listeners = PinnedListenerCollection.install(facade, this);
  }

  private BaseMultiLayerUpdater<?> newUpdater(@Nullable INDArray state) {
    return HookedUpdater.create(facade.model(), state, sharded, this::update);
  }

  private void installUpdater(@Nullable INDArray state) {
    BaseMultiLayerUpdater<?> updater = newUpdater(state);
    facade.setUpdater(updater);
    adapter.switchUpdater(updater);
  }

  /** Initializes the model, and throws if a group cannot train it. */
  static void requireAttachable(Dl4jModelFacade facade) {
    Model model = facade.model();
    if (PinnedListenerCollection.isInstalledOn(facade)) {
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
    facade.setUpdater(facade.updater(false));
    if (model.getOptimizer().getGradientsAccumulator() != null) {
      throw new IllegalArgumentException(
          "the model shares gradients through a GradientsAccumulator already; remove that");
    }
  }

  public static Replica attach(Model model, Communicator world, ReplicaOptions requested) {
    ReplicaOptions options = ReplicaDriver.effectiveOptions(world, requested);
    Dl4jModelFacade facade = new Dl4jModelFacade(model);
    try (MemoryWorkspace noWorkspace = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
      requireAttachable(facade);
      return new Dl4jHooks(facade, world, options).replica;
    }
  }

  /**
   * Returns the state of the model's current updater. After {@code clear()} the model has no
   * updater, so the state of the last hooked one is used.
   */
  private @Nullable INDArray currentState() {
    BaseMultiLayerUpdater<?> current = facade.updater(false);
    if (current != null) {
      return current.getStateViewArray();
    }
    // The configuration may have changed since, so the old state may have the wrong size.
    INDArray fresh = requireNonNull(facade.updater(true)).getStateViewArray();
    INDArray previous = adapter.updater().getStateViewArray();
    return fresh != null && previous != null && fresh.length() == previous.length()
        ? previous
        : fresh;
  }

  @Override
  @SuppressWarnings("ReferenceEquality") // An updater's equals compares states.
  public void reinstall() {
    if (facade.updater(false) != adapter.updater()
        || adapter.updater().getFlattenedGradientsView() != adapter.flatGradient()) {
      try (MemoryWorkspace noWorkspace = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
        installUpdater(sharded ? null : currentState());
      }
    }
  }

  private void update(Gradient gradient, int batchSize, LayerWorkspaceMgr workspaces) {
    if (!Nd4jTensors.haveSameAddress(gradient.gradient(), adapter.flatGradient())) {
      throw new IllegalArgumentException(
          "an attached model can only apply its own gradient; close the replica before applying"
              + " another model's");
    }
    try (MemoryWorkspace scratch = workspaces.notifyScopeEntered(ArrayType.UPDATER_WORKING_MEM)) {
      adapter.rule().divide(batchSize);
      replica.onBatch(batchSize);
    } catch (RuntimeException e) {
      throw recordIfSwallowed(e);
    }
  }

  private RuntimeException recordIfSwallowed(RuntimeException failure) {
    swallowedFailure = isInEarlyStopping() ? failure : swallowedFailure;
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
    if (model == facade.model()) {
      try {
        reinstall();
      } catch (RuntimeException e) {
        throw recordIfSwallowed(e);
      }
    }
  }

  @Override
  public void onEpochEnd(Model model) {
    if (model == facade.model()) {
      replica.endEpoch();
    }
  }

  @Override
  public void uninstall() {
    if (listeners == null) {
      return;
    }
    try (MemoryWorkspace noWorkspace = Nd4j.getMemoryManager().scopeOutOfWorkspaces()) {
      facade.setUpdater(sharded ? null : facade.newUpdater(currentState()));
    }
    listeners.uninstall();
    if (swallowedFailure != null) {
      String message =
          "training has failed, and DL4J's EarlyStoppingTrainer has returned as if it had ended: "
              + swallowedFailure.getMessage();
      RuntimeException failure =
          swallowedFailure instanceof GroupLostException
              ? new GroupLostException(message)
              : new IllegalStateException(message);
      failure.initCause(swallowedFailure);
      throw failure;
    }
  }
}
