package io.gradwire.training.internal.local;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.training.internal.checkpoint.RunLineage;
import io.gradwire.training.internal.modelstate.ModelState;
import java.util.List;
import java.util.function.LongSupplier;

/**
 * Gives {@link LocalSgdJoinerState} access to a worker's own model, for transferring it to and from
 * joiners.
 *
 * @param elastic whether there can be joiners
 */
record LocalSgdModelAccess(
    ModelState model,
    LocalSgdWorkerWeights workerWeights,
    LongSupplier stepsSinceExchange,
    boolean elastic)
    implements LocalSgdJoinerState.WorkerModel {

  @Override
  public LocalSgdJoinerState.Position position() {
    // Every exchange calls this, and listing the hyperparameters is slow.
    byte[] changes = elastic ? model.hyperparameterTracker().encodeChanges() : new byte[0];
    return new LocalSgdJoinerState.Position(
        model.step(), model.epoch(), model.modelEpoch(), stepsSinceExchange.getAsLong(), changes);
  }

  @Override
  public List<Tensor> ownTensors() {
    // Listing the frozen parts refreshes the adapter, so it comes first.
    Tensor frozen = workerWeights.frozen();
    return List.of(model.optimizerState(), frozen);
  }

  @Override
  public RunLineage lineage() {
    return model.lineage();
  }

  @Override
  public void setLineage(RunLineage lineage) {
    model.setLineage(lineage);
  }

  @Override
  public void saveHyperparameters(CheckpointWriter snapshot) {
    model.hyperparameterTracker().save(snapshot);
    model.hyperparameterTracker().saveForJoiner(snapshot);
  }

  @Override
  public void loadHyperparameters(CheckpointEntryReader snapshot) {
    model.hyperparameterTracker().loadAsJoiner(snapshot);
  }

  @Override
  public boolean isLoopBehind() {
    return model.isProgramBehind();
  }

  @Override
  public void onOverwritten() {
    model.onOverwritten();
  }
}
