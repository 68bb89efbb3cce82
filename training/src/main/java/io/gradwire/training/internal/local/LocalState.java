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
 * What joiners get of a replica under local updates: the shared weights, the counts, and a member's
 * optimizer state to start their own from.
 *
 * <p>A round may run on another thread while the framework computes. Then it keeps off the model:
 * it reports the counts from when it began, puts a snapshot off to a round that the training thread
 * makes itself, and leaves what it learns of the group's counts for that thread to pick up.
 */
public final class LocalState implements SharedModel {

  private static final String OPTIMIZER = "model/optimizer";
  private static final String POSITION = "replica/position";
  private static final int EXCHANGES_BETWEEN_CHECKS = 16;

  /**
   * How far a worker has come.
   *
   * @param phase its steps since the last exchange
   * @param hyperparameters those that have changed while training, as their owner encodes them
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
   *
   * @param behind whether this worker may have made steps since
   */
  public record Move(Position to, boolean behind) {}

  /** The worker's own model. It is asked only while the training thread is not at work on it. */
  public interface Owner {
    Position position();

    Tensor weights();

    Tensor optimizerState();

    /** It may be asked, and set, while the training thread is at work. */
    default RunLineage lineage() {
      return RunLineage.unknown();
    }

    default void setLineage(RunLineage lineage) {}

    default void saveHyperparameters(Contents snapshot) {}

    /** Takes a member's, before the optimizer's state. */
    default void loadHyperparameters(Checkpoint snapshot) {}

    /** The optimizer's state has been overwritten. */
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

  /** Set while a round runs behind the training thread. */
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

  /** Returns whether the next round may run behind the training thread, until {@link #cameBack}. */
  public boolean goesBehind() {
    begun = snapshotWanted ? null : owner.position();
    snapshotWanted = false;
    return begun != null;
  }

  public void cameBack() {
    begun = null;
  }

  /** Gives nothing while a round runs behind. */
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

  /**
   * Adds what the ranks must agree on in a round. Their steps may differ, since some may be out of
   * batches.
   */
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

  /**
   * Workers that start from the same weights make much the same progress, so a member that added a
   * leaver's residual to its own would make it twice.
   */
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
