package io.gradwire.training.internal;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.call.SharedModel;
import io.gradwire.internal.exchange.Call;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** The state of a synchronous replica as it is transferred to joiners. The hyperparameters go with the snapshot and with each position, since the members may change them while a joiner catches up. */
final class JoinerState implements SharedModel {

  private final ModelState model;

  JoinerState(ModelState model) {
    this.model = model;
  }

  @Override
  public Call describe() {
    return model.describeStructure();
  }

  @Override
  public void save(Contents out) {
    model.save(out);
    model.lineage().save(out);
    model.hyperparameters().saveForJoiner(out);
  }

  @Override
  public void load(Checkpoint in) {
    model.hyperparameters().loadAsJoiner(in);
    model.load(in);
    model.setLineage(RunLineage.load(in));
  }

  @Override
  public long maxBytes() {
    Contents contents = new Contents("model");
    save(contents);
    return contents.size() + RunLineage.MAX_BYTES;
  }

  @Override
  public byte[] position() {
    byte[] counts = model.position();
    byte[] changes = model.hyperparameters().changes();
    return ByteBuffer.allocate(counts.length + changes.length).put(counts).put(changes).array();
  }

  @Override
  public void moveTo(byte[] position) {
    int counts = Math.min(position.length, ModelState.POSITION_BYTES);
    model.moveTo(Arrays.copyOf(position, counts));
    model.hyperparameters().adopt(Arrays.copyOfRange(position, counts, position.length));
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
  public boolean isLoopBehind() {
    return model.ownEpochs().isBehind(model.epoch());
  }

  @Override
  public long checksum() {
    return model.checksum();
  }
}
