package io.gradwire.training.internal.local;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.call.FlushRounds;
import io.gradwire.internal.call.ReplicatedState;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundRunner;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The state of a replica under local updates as it is transferred to joiners: the shared weights,
 * the step and epoch, and a member's optimizer state for the joiner to start from.
 *
 * <p>A round may run on a background thread while the framework computes, and must not touch the
 * model then. It reports the position from when it began, postpones a snapshot to a round on the
 * training thread, and leaves the group's position for the training thread to adopt.
 */
public final class LocalSgdJoinerState implements ReplicatedState {

  private static final String POSITION = "replica/position";
  private static final int EXCHANGES_BETWEEN_CHECKS = 16;

  /**
   * A worker's progress in training.
   *
   * @param hyperparameters the encoded values that have changed while training
   */
  @SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
  public record Position(
      long step, long epoch, long modelEpoch, long stepsSinceExchange, byte[] hyperparameters) {

    private static final int BYTES = 4 * Long.BYTES;

    byte[] encode() {
      return ByteBuffer.allocate(BYTES + hyperparameters.length)
          .order(ByteOrder.LITTLE_ENDIAN)
          .putLong(step)
          .putLong(epoch)
          .putLong(modelEpoch)
          .putLong(stepsSinceExchange)
          .put(hyperparameters)
          .array();
    }

    static Position decode(byte[] bytes) {
      ByteBuffer in = ByteBuffer.wrap(Arrays.copyOf(bytes, BYTES)).order(ByteOrder.LITTLE_ENDIAN);
      byte[] rest = Arrays.copyOfRange(bytes, Math.min(BYTES, bytes.length), bytes.length);
      Position position =
          new Position(in.getLong(), in.getLong(), in.getLong(), in.getLong(), rest);
      if (bytes.length < BYTES
          || (position.step | position.epoch | position.modelEpoch | position.stepsSinceExchange)
              < 0) {
        throw RoundRunner.protocolError(
            "a member", new MalformedMessageException("sent an impossible step or epoch"));
      }
      return position;
    }
  }

  /**
   * The group's position, for a worker that has caught up.
   *
   * @param inBackground whether it caught up in a background round, and so may have made steps
   *     since
   */
  public record CatchUp(Position position, boolean inBackground) {}

  /**
   * The worker's own model. It is accessed only while the training thread is not computing on it.
   */
  public interface WorkerModel {
    Position position();

    /** Views the optimizer's state and the frozen parts. */
    List<Tensor> ownTensors();

    /** Unlike the rest, the lineage may be read and set while the training thread computes. */
    default RunLineage lineage() {
      return RunLineage.unknown();
    }

    default void setLineage(RunLineage lineage) {}

    default void saveHyperparameters(CheckpointWriter snapshot) {}

    /** Adopts a member's hyperparameters. It is called before the optimizer's state is loaded. */
    default void loadHyperparameters(CheckpointEntryReader snapshot) {}

    /** Called after those tensors have been overwritten. */
    void onOverwritten();

    /** See {@link ReplicatedState#hasMissedEpochs}. */
    default boolean isLoopBehind() {
      return false;
    }
  }

  private final OuterOptimizer outerOptimizer;
  private final WorkerModel workerModel;
  private final CallSignature description;

  /** The position when the running background round began, or null if none is running. */
  private volatile @Nullable Position backgroundStart;

  private volatile boolean snapshotWanted;
  private volatile @Nullable CatchUp pendingCatchUp;

  /**
   * Becomes pending only with a snapshot's last piece. A background download can fail unnoticed
   * until the next exchange, and the training thread must not adopt its partly written weights.
   */
  private @Nullable CatchUp snapshotCatchUp;

  public LocalSgdJoinerState(
      OuterOptimizer outerOptimizer, CallSignature description, WorkerModel workerModel) {
    this.outerOptimizer = outerOptimizer;
    this.description = description;
    this.workerModel = workerModel;
  }

  /**
   * Returns whether the next round may run in the background. If so, call {@link
   * #endBackgroundRound} when it ends.
   */
  public boolean tryBeginBackgroundRound() {
    backgroundStart = snapshotWanted ? null : workerModel.position();
    snapshotWanted = false;
    return backgroundStart != null;
  }

  public void endBackgroundRound() {
    backgroundStart = null;
  }

  /**
   * Returns and clears the pending catch-up. Returns null if there is none, or a background round
   * is running.
   */
  public @Nullable CatchUp takeCatchUp() {
    if (backgroundStart != null) {
      return null;
    }
    CatchUp taken = pendingCatchUp;
    pendingCatchUp = null;
    return taken;
  }

  private Position currentPosition() {
    CatchUp pending = pendingCatchUp;
    Position start = backgroundStart;
    return pending != null ? pending.position : start != null ? start : workerModel.position();
  }

  /**
   * Adds the shared weights' checksum to the signature of every 16th round. The step is not
   * compared, since some ranks may be out of batches.
   */
  public CallSignature addPeriodicChecksum(CallSignature call, long rounds) {
    return rounds % EXCHANGES_BETWEEN_CHECKS == 0 ? addChecksum(call) : call;
  }

  public CallSignature addChecksum(CallSignature call) {
    return call.with(SignatureField.SHARED_WEIGHTS_CHECKSUM, outerOptimizer.checksum());
  }

  @Override
  public CallSignature signature() {
    return description;
  }

  @Override
  public boolean canSave() {
    boolean inBackground = backgroundStart != null;
    snapshotWanted = inBackground;
    return !inBackground;
  }

  @Override
  public void saveEntries(CheckpointWriter out) {

    workerModel.saveHyperparameters(out);
    workerModel.lineage().save(out);
    out.put(POSITION, position());
  }

  @Override
  public void loadEntries(CheckpointEntryReader in) {
    workerModel.setLineage(RunLineage.load(in));
    if (backgroundStart == null) {
      workerModel.loadHyperparameters(in);
    }
    pendingCatchUp = null;
    snapshotCatchUp = catchUpTo(in.bytes(POSITION));
  }

  /** The shared weights hold the statistics too. */
  @Override
  public List<Tensor> sharedTensors() {
    return List.of(outerOptimizer.state());
  }

  /**
   * Each worker's optimizer has followed its own batches, and only the model holds the frozen
   * parts. A worker that rejoins in the background keeps its own, and the next sync corrects the
   * frozen ones.
   */
  @Override
  public List<Tensor> ownTensors() {
    return backgroundStart == null ? workerModel.ownTensors() : List.of();
  }

  @Override
  public void onTensorsLoaded() {
    pendingCatchUp = snapshotCatchUp;
    if (backgroundStart == null) {
      workerModel.onOverwritten();
    }
  }

  @Override
  public byte[] position() {
    return currentPosition().encode();
  }

  @Override
  public void setPosition(byte[] position) {
    pendingCatchUp = catchUpTo(position);
  }

  private CatchUp catchUpTo(byte[] position) {
    return new CatchUp(Position.decode(position), backgroundStart != null);
  }

  @Override
  public Tensor gradient() {
    return outerOptimizer.change;
  }

  @Override
  public Tensor flushTensor() {
    return outerOptimizer.baseline;
  }

  @Override
  public void apply(Round round) {
    outerOptimizer.apply(round);
  }

  @Override
  public void applyFlush(FlushRounds.Slice slice) {
    outerOptimizer.applyFlush(slice);
  }

  /**
   * Workers that start from the same weights make much the same progress, so a member that added a
   * leaving worker's residual to its own would apply that progress twice.
   */
  @Override
  public boolean handsOverResiduals() {
    return false;
  }

  @Override
  public boolean hasMissedEpochs() {
    return workerModel.isLoopBehind();
  }

  @Override
  public long checksum() {
    return outerOptimizer.checksum();
  }
}
