package io.gradwire.internal.snapshot;

import io.gradwire.GroupLostException;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.IntBuffer;
import java.util.BitSet;
import java.util.Locale;

/**
 * Loads what a {@link SnapshotWriter} has made, piece by piece and in any order. A piece is written
 * only if it has the checksum that the manifest lists, so the state ends with exactly the bits of
 * the manifest's author, whoever sent the pieces. Until the load is complete, nothing may use the
 * state.
 */
public final class SnapshotLoader {
  /** Leaves room for the checksums of a model of several hundred gigabytes. */
  public static final int MAX_MANIFEST_BYTES = 8 << 20;

  private final SnapshotStateAccessor state;
  private final TensorPieces pieces;
  private final IntBuffer checksums;
  private final BitSet missing = new BitSet();

  /**
   * Loads the manifest's entries into the state.
   *
   * @throws GroupLostException if the manifest is damaged, or is for tensors of another size
   */
  public SnapshotLoader(SnapshotStateAccessor state, byte[] manifest) {
    this.state = state;
    try (CheckpointEntryReader in =
        CheckpointEntryReader.of(Frame.of(manifest), SnapshotWriter.KIND, "a member's snapshot")) {
      state.loadEntries(in);
      pieces = new TensorPieces(state);
      checksums = ByteBuffer.wrap(in.bytes(SnapshotWriter.CHECKSUMS)).asIntBuffer();
      long theirs = in.number(SnapshotWriter.SHARED_BYTES);
      theirs += pieces.ownBytes == 0 ? 0 : in.number(SnapshotWriter.OWN_BYTES);
      long ours = pieces.sharedBytes + pieces.ownBytes;
      if (theirs != ours || checksums.limit() < pieces.count()) {
        throw in.error(
            String.format(
                Locale.ROOT,
                "its weights and optimizer state have %,d bytes, and this worker's have %,d; give"
                    + " every rank the same model and optimizer",
                theirs,
                ours));
      }
    } catch (CheckpointException e) {
      throw new GroupLostException("cannot copy the model from " + e.getMessage());
    }
    missing.set(0, pieces.count());
    notifyIfComplete();
  }

  /**
   * Loads a frame from {@link SnapshotWriter#whole}.
   *
   * @throws GroupLostException if it is damaged, or is for tensors of another size
   */
  public static void loadWhole(SnapshotStateAccessor state, Frame snapshot) {
    int length = read(snapshot, 0, Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN).getInt(0);
    SnapshotLoader loader =
        new SnapshotLoader(state, read(snapshot, Integer.BYTES, length).array());
    long offset = Integer.BYTES + (long) length;
    for (int index = 0; index < loader.pieces.count(); index++) {
      int size = loader.pieces.size(index);
      if (offset + size > snapshot.size() || !loader.write(index, snapshot, offset)) {
        throw damaged();
      }
      offset += size;
    }
  }

  private static ByteBuffer read(Frame snapshot, long offset, int count) {
    if (count < 0 || count > MAX_MANIFEST_BYTES || offset + count > snapshot.size()) {
      throw damaged();
    }
    ByteBuffer bytes = ByteBuffer.allocate(count);
    snapshot.read(offset, bytes);
    return bytes;
  }

  private static GroupLostException damaged() {
    return new GroupLostException(
        "cannot copy the model from a member's snapshot: it is damaged; start this worker again");
  }

  /**
   * Writes a piece into the state, or skips one that is not needed. Returns false, and writes
   * nothing, if it is not what the manifest lists.
   */
  public boolean load(int index, Frame piece) {
    return index >= 0
        && (!missing.get(index) || (piece.size() == pieces.size(index) && write(index, piece, 0)));
  }

  private boolean write(int index, Frame source, long offset) {
    if (!pieces.write(index, source, offset, checksums.get(index))) {
      return false;
    }
    missing.clear(index);
    notifyIfComplete();
    return true;
  }

  private void notifyIfComplete() {
    if (isComplete()) {
      state.onTensorsLoaded();
    }
  }

  /** Whether a piece from {@code start} up to {@code end} has yet to be loaded. */
  public boolean lacksAny(int start, int end) {
    int first = missing.nextSetBit(start);
    return first >= 0 && first < end;
  }

  public boolean isComplete() {
    return missing.isEmpty();
  }
}
