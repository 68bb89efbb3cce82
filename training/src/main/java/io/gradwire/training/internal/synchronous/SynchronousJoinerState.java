package io.gradwire.training.internal.synchronous;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.call.ReplicatedState;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.training.internal.checkpoint.RunLineage;
import io.gradwire.training.internal.modelstate.ModelState;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;

/**
 * The state of a synchronous replica as it is transferred to joiners. The hyperparameters go with
 * the snapshot and with each position, since the members may change them while a joiner catches up.
 */
public class SynchronousJoinerState implements ReplicatedState {

  private final ModelState model;

  public SynchronousJoinerState(ModelState model) {
    this.model = model;
  }

  @Override
  public CallSignature signature() {
    return model.describeStructure();
  }

  @Override
  public void saveEntries(CheckpointWriter out) {
    model.entries().savePosition(out);
    model.lineage().save(out);
    model.hyperparameterTracker().saveForJoiner(out);
  }

  @Override
  public void loadEntries(CheckpointEntryReader in) {
    model.hyperparameterTracker().loadAsJoiner(in);
    model.entries().requireValidPosition(in);
    model.entries().loadPosition(in);
    model.setLineage(RunLineage.load(in));
  }

  /** Running statistics are shared too, since an adapter changes them only through the gradient. */
  @Override
  public List<Tensor> sharedTensors() {
    model.adapter().refresh();
    return List.of(model.weights(), model.optimizerState());
  }

  @Override
  public void onTensorsLoaded() {
    model.onOverwritten();
  }

  @Override
  public byte[] position() {
    byte[] counts = model.position();
    byte[] changes = model.hyperparameterTracker().encodeChanges();
    return ByteBuffer.allocate(counts.length + changes.length).put(counts).put(changes).array();
  }

  @Override
  public void setPosition(byte[] position) {
    int counts = Math.min(position.length, ModelState.POSITION_BYTES);
    model.moveTo(Arrays.copyOf(position, counts));
    model.hyperparameterTracker().adopt(Arrays.copyOfRange(position, counts, position.length));
  }

  @Override
  public Tensor gradient() {
    return model.gradient();
  }

  @Override
  public void apply(Round round) {
    model.apply(round);
  }

  @Override
  public boolean hasMissedEpochs() {
    return model.isProgramBehind();
  }

  @Override
  public long checksum() {
    return model.checksum();
  }
}
