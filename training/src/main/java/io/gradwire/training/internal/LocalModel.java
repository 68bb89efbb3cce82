package io.gradwire.training.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.training.internal.checkpoint.RunLineage;
import io.gradwire.training.internal.local.LocalState;
import java.util.function.LongSupplier;

/**
 * Gives {@link LocalState} access to a worker's own model, for transferring it to and from joiners.
 * @param elastic whether there can be joiners
 */
record LocalModel(ModelState model, WorkerWeights own, LongSupplier phase, boolean elastic)
    implements LocalState.Owner {

  @Override
  public LocalState.Position position() {
    // Every exchange calls this, and listing the hyperparameters is slow.
    byte[] changes = elastic ? model.hyperparameters().changes() : new byte[0];
    return new LocalState.Position(
        model.step(), model.epoch(), model.modelEpoch(), phase.getAsLong(), changes);
  }

  @Override
  public Tensor weights() {
    return own.read();
  }

  @Override
  public Tensor optimizerState() {
    own.read();
    return model.optimizerState();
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
  public void saveHyperparameters(Contents snapshot) {
    model.hyperparameters().save(snapshot);
    model.hyperparameters().saveForJoiner(snapshot);
  }

  @Override
  public void loadHyperparameters(Checkpoint snapshot) {
    model.hyperparameters().loadAsJoiner(snapshot);
  }

  @Override
  public boolean isLoopBehind() {
    return model.ownEpochs().isBehind(model.epoch());
  }

  @Override
  public void overwritten() {
    model.overwritten();
  }
}
