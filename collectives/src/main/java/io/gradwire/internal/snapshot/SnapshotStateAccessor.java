package io.gradwire.internal.snapshot;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.exchange.CallSignature;
import java.util.List;

/** Describes a model's state as small entries and live tensors, for copying it to a joiner. */
public interface SnapshotStateAccessor {
  /** Returns the facts that all members' models must agree on. */
  default CallSignature signature() {
    return CallSignature.of("model");
  }

  /**
   * Whether {@link #saveEntries} may be called in this round. If not, the implementation must allow
   * it in a later round.
   */
  default boolean canSave() {
    return true;
  }

  /** Adds everything but the tensors. It is called on one member, before the tensors are read. */
  default void saveEntries(CheckpointWriter out) {}

  /** Called before the tensors are asked for, since their layout may depend on the entries. */
  default void loadEntries(CheckpointEntryReader in) {}

  /**
   * The tensors that have the same bits on all members during a round, so that any member can send
   * any part of them. They must be readable in every round.
   */
  List<Tensor> sharedTensors();

  /**
   * The tensors that differ from member to member, and so must all come from the one that saved the
   * entries. A joiner that lists none keeps its own.
   */
  default List<Tensor> ownTensors() {
    return List.of();
  }

  /** Returns the size of all tensors. Listing them may copy them from a device. */
  default SnapshotSize size() {
    return new SnapshotSize(
        TensorPieces.totalBytes(sharedTensors()), TensorPieces.totalBytes(ownTensors()));
  }

  /** Called once every tensor has been overwritten. */
  default void onTensorsLoaded() {}
}
