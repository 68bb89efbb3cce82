package io.gradwire.training.internal.local;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.call.FlushRounds;
import io.gradwire.internal.call.SharedModel;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Rounds;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * The state of a replica under local updates as it is transferred to joiners: the shared weights, the step and epoch, and a member's optimizer state for the joiner to start from.
 *
 * <p>A round may run on a background thread while the framework computes, and must not touch the model then. It reports the position from when it began, postpones a snapshot to a round on the training thread, and leaves the group's position for the training thread to adopt.
 */
public final class LocalState implements SharedModel {

  private static final String OPTIMIZER = "model/optimizer";
  private static final String POSITION = "replica/position";
  private static final int EXCHANGES_BETWEEN_CHECKS = 16;

  /**
   * A worker's progress in training.
   * @param hyperparameters the encoded values that have changed while training
   */
  @SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
  public record Position(
      long step, long epoch, long modelEpoch, long phase, byte[] hyperparameters) {

    private static final int BYTES = 4 * Long.BYTES;

    byte[] encode() {
      return ByteBuffer.allocate(BYTES + hyperparameters.length)
          .order(ByteOrder.LITTLE_ENDIAN)
          .putLong(step)
          .putLong(epoch)
          .putLong(modelEpoch)
          .putLong(phase)
          .put(hyperparameters)
          .array();
    }

    static Position decode(byte[] bytes) {
      ByteBuffer in = ByteBuffer.wrap(Arrays.copyOf(bytes, BYTES)).order(ByteOrder.LITTLE_ENDIAN);
      byte[] rest = Arrays.copyOfRange(bytes, Math.min(BYTES, bytes.length), bytes.length);
      Position position =
          new Position(in.getLong(), in.getLong(), in.getLong(), in.getLong(), rest);
      if (bytes.length < BYTES
          || (position.step | position.epoch | position.modelEpoch | position.phase) < 0) {
        throw Rounds.blame("a member", new MalformedException("sent an impossible step or epoch"));
      }
      return position;
    }
  }

  /**
   * The group's position, for a worker that has caught up.
   * @param behind whether it caught up in a background round, and so may have made steps since
   */
  public record Move(Position to, boolean behind) {}

  /** The worker's own model. It is accessed only while the training thread is not computing on it. */
  public interface Owner {
    Position position();

    Tensor weights();

    Tensor optimizerState();

    /** Unlike the rest, the lineage may be read and set while the training thread computes. */
    default RunLineage lineage() {
      return RunLineage.unknown();
    }

    default void setLineage(RunLineage lineage) {}

    default void saveHyperparameters(Contents snapshot) {}

    /** Adopts a member's hyperparameters. It is called before the optimizer's state is loaded. */
    default void loadHyperparameters(Checkpoint snapshot) {}

    /** Called after the optimizer's state has been overwritten. */
    void overwritten();

    /** See {@link SharedModel#isLoopBehind}. */
    default boolean isLoopBehind() {
      return false;
    }
  }

  private final SharedWeights weights;
  private final Owner owner;
  private final Call description;

  private final long maxBytes;

  /** The position when the running background round began, or null if none is running. */
  private volatile @Nullable Position begun;

  private volatile boolean snapshotWanted;
  private volatile @Nullable Move move;

  public LocalState(SharedWeights weights, Call description, Owner owner) {
    this.weights = weights;
    this.description = description;
    this.owner = owner;
    Contents contents = new Contents("model");
    save(contents);
    maxBytes = contents.size() + RunLineage.MAX_BYTES;
  }

  /** Returns whether the next round may run in the background. If so, call {@link #cameBack} when it ends. */
  public boolean goesBehind() {
    begun = snapshotWanted ? null : owner.position();
    snapshotWanted = false;
    return begun != null;
  }

  public void cameBack() {
    begun = null;
  }

  /** Returns and clears the pending catch-up. Returns null if there is none, or a background round is running. */
  public @Nullable Move takeMove() {
    if (begun != null) {
      return null;
    }
    Move taken = move;
    move = null;
    return taken;
  }

  private Position now() {
    Move pending = move;
    Position frozen = begun;
    return pending != null ? pending.to : frozen != null ? frozen : owner.position();
  }

  /** Adds the shared weights' checksum to the signature of every 16th round. The step is not compared, since some ranks may be out of batches. */
  public Call place(Call call, long rounds) {
    return rounds % EXCHANGES_BETWEEN_CHECKS == 0 ? sameWeights(call) : call;
  }

  public Call sameWeights(Call call) {
    return call.with(
        String.format(Locale.ROOT, "shared weights with the checksum %08x", weights.checksum()),
        "this is a fault of gradwire or of a machine's memory, so restart from a checkpoint and"
            + " please report it");
  }

  @Override
  public Call describe() {
    return description;
  }

  @Override
  public boolean canSave() {
    boolean behind = begun != null;
    snapshotWanted = behind;
    return !behind;
  }

  @Override
  public void save(Contents out) {
    weights.takeFrozen(owner.weights());
    weights.save(out);
    owner.saveHyperparameters(out);
    owner.lineage().save(out);
    out.put(OPTIMIZER, owner.optimizerState()).put(POSITION, position());
  }

  @Override
  public void load(Checkpoint in) {
    weights.load(in);
    owner.setLineage(RunLineage.load(in));
    if (begun == null) {
      owner.loadHyperparameters(in);
      in.read(OPTIMIZER, owner.optimizerState());
      owner.overwritten();
    }
    moveTo(in.bytes(POSITION));
  }

  @Override
  public long maxBytes() {
    return maxBytes;
  }

  @Override
  public byte[] position() {
    return now().encode();
  }

  @Override
  public void moveTo(byte[] position) {
    move = new Move(Position.decode(position), begun != null);
  }

  @Override
  public Tensor gradient() {
    return weights.change();
  }

  @Override
  public void apply(Round round) {
    weights.apply(round);
  }

  @Override
  public void applyFlush(FlushRounds.Slice slice) {
    weights.applyFlush(slice);
  }

  /** Workers that start from the same weights make much the same progress, so a member that added a leaving worker's residual to its own would apply that progress twice. */
  @Override
  public boolean handsOverResiduals() {
    return false;
  }

  @Override
  public boolean isLoopBehind() {
    return owner.isLoopBehind();
  }

  @Override
  public long checksum() {
    return weights.checksum();
  }
}
