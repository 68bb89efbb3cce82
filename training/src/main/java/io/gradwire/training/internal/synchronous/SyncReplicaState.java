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

/**
 * The state of a synchronous replica as it is transferred to joiners. The hyperparameters go with
 * the snapshot and with each position, since the members may change them while a joiner catches up.
 */
public final class SyncReplicaState implements ReplicatedState {

  private final ModelState model;

  public SyncReplicaState(ModelState model) {
    this.model = model;
  }

  @Override
  public CallSignature signature() {
    return model.describeStructure();
  }

  @Override
  public void save(CheckpointWriter out) {
    model.entries().save(out);
    model.lineage().save(out);
    model.hyperparameterTracker().saveForJoiner(out);
  }

  @Override
  public void load(CheckpointEntryReader in) {
    model.hyperparameterTracker().loadAsJoiner(in);
    model.entries().load(in);
    model.setLineage(RunLineage.load(in));
  }

  @Override
  public long maxBytes() {
    CheckpointWriter writer = new CheckpointWriter("model");
    save(writer);
    return writer.size() + RunLineage.MAX_BYTES;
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
    return model.programEpochs().isBehind(model.epoch());
  }

  @Override
  public long checksum() {
    return model.checksum();
  }
}
