package io.gradwire.training.internal.local;

import io.gradwire.Communicator;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.telemetry.TrainingMeter;
import io.gradwire.internal.telemetry.TrainingProgress;
import io.gradwire.training.LocalUpdates;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.OptimizerTraits;
import io.gradwire.training.internal.checkpoint.ClosedRunRegistry;
import io.gradwire.training.internal.modelstate.ModelState;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;

/**
 * Implements {@link LocalUpdates} by running {@link LocalSgd} on a plain tensor. It is no replica,
 * since it has no gradient, optimizer or epochs: the caller has made each step already.
 */
public final class DefaultLocalUpdates implements LocalUpdates {

  private final String name;
  private final ClosedRunRegistry closedRuns;

  private final ModelState model;
  private final LocalSgd localSgd;
  private final TrainingMeter.ModelReporter progress;
  private boolean closed;

  public DefaultLocalUpdates(
      Communicator communicator,
      String name,
      Layout layout,
      Tensor weights,
      Compression compression,
      OptimizerTraits optimizer) {
    if (LocalSgdSpec.of(compression).isEmpty()) {
      throw new IllegalArgumentException(
          compression.name()
              + " is not a spec for local updates; use local or diloco, or give it to a reducer");
    }
    PartView.requireLength(layout, weights);
    SegmentedTensor.requireWritable(weights);
    GroupCommunicator world = GroupCommunicator.of(communicator);
    LocalSgdSettings settings =
        LocalSgdSettings.derive(compression, layout, optimizer, world.size());
    this.name = name;
    progress = WorkerContext.of(world).newProgressReporter();
    closedRuns = ClosedRunRegistry.of(world);
    model =
        new ModelState(
            WorkerContext.of(world),
            new TensorAdapter(layout, weights),
            ReplicaOptions.of(settings.compression()));
    try {
      model.setLineage(closedRuns.lineageFor(id()));
      localSgd = new LocalSgd(world, name, settings, model);
    } catch (RuntimeException | Error e) {
      model.close();
      throw e;
    }
  }

  private ClosedRunRegistry.ModelId id() {
    return new ClosedRunRegistry.ModelId(
        List.of(name, model.layout()), model.id().modelObject(), model.checksum());
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the local updates are closed");
    }
  }

  @Override
  public void step(double examples) {
    requireOpen();
    if (!(examples >= 1 / RoundContributionMetadata.MAX_WEIGHT
        && examples <= RoundContributionMetadata.MAX_WEIGHT)) {
      throw new IllegalArgumentException(
          "a step has " + examples + " examples; pass a number from 1e-30 to 1e30");
    }
    localSgd.adoptGroupState();
    model.skipStep();
    boolean due = localSgd.isExchangeDue();
    if (!due) {
      // An exchange checks the weights itself. One step from NaN would corrupt the caller's
      // optimizer.
      localSgd.workerWeights.revertIfNonFinite();
    }
    localSgd.onStep(examples, due);
    progress.onBatch(examples, model.step(), TrainingProgress.UNKNOWN);
  }

  @Override
  public void finish() {
    requireOpen();
    localSgd.sync(false);
  }

  @Override
  public long steps() {
    if (!closed) {
      localSgd.adoptGroupState();
    }
    return model.step();
  }

  @Override
  public Optional<Round> lastRound() {
    return localSgd.lastRound();
  }

  @Override
  public void save(Path folder) {
    requireOpen();
    localSgd.save(folder);
  }

  @Override
  public boolean resume(Path folder) {
    requireOpen();
    return localSgd.load(folder, true);
  }

  @Override
  public void close() {
    if (!closed) {
      closed = true;
      progress.close();
      try (model;
          localSgd) {
        localSgd.awaitExchange();
        closedRuns.recordClose(id(), model.lineage(), model.step());
      }
    }
  }

  /** A model adapter for plain weights, whose optimizer the caller runs. */
  private record TensorAdapter(Layout layout, Tensor weights) implements ModelAdapter {
    @Override
    public Object modelObject() {
      return SegmentedTensor.cast(weights).storage();
    }

    /** Only its length is ever used. */
    @Override
    public Tensor gradient() {
      return weights;
    }

    @Override
    public void runOptimizer(Round round) {}
  }
}
