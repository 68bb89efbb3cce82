package io.gradwire.internal.snapshot;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.SpooledFrame;
import io.gradwire.internal.wire.WireReader;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Takes a snapshot of a state, which must not change until the writer is closed. It copies only the
 * pieces that are asked for. The manifest is a checkpoint container with the state's entries, the
 * sizes of its tensors, and the CRC-32C of every piece.
 */
public final class SnapshotWriter implements AutoCloseable {
  static final String KIND = "snapshot";
  static final String SHARED_BYTES = "snapshot/sharedBytes";
  static final String OWN_BYTES = "snapshot/ownBytes";
  static final String CHECKSUMS = "snapshot/checksums";

  private final SnapshotStateAccessor state;
  private final FrameSpool spool;
  private final TensorPieces pieces;

  /** Kept so that joiners who ask in the same round share one copy. */
  private final Map<Integer, SpooledFrame> copies = new HashMap<>();

  private byte @Nullable [] manifest;

  public SnapshotWriter(SnapshotStateAccessor state, FrameSpool spool) {
    this.state = state;
    this.spool = spool;
    pieces = new TensorPieces(state);
  }

  public int pieceCount() {
    return pieces.count();
  }

  public long tensorBytes() {
    return pieces.sharedBytes + pieces.ownBytes;
  }

  /** The pieces below this number are the same on all members. */
  public int sharedPieceCount() {
    return pieces.sharedCount;
  }

  /**
   * Returns the piece at which a donor's slice starts, if the pieces are divided so that all donors
   * send about as many bytes. The last donor's slice has every piece that is not shared.
   */
  public int sliceStart(int donor, int donors) {
    long bytesLeft =
        donor * new SnapshotSize(pieces.sharedBytes, pieces.ownBytes).sliceBytes(donors);
    int start = 0;
    while (start < pieces.sharedCount && bytesLeft > 0) {
      bytesLeft -= pieces.size(start++);
    }
    return start;
  }

  /** Returns the manifest. A worker that sends it must call this before {@link #piece}. */
  public byte[] manifest() {
    return manifest(pieces.count());
  }

  /**
   * Returns the manifest, and in the same pass over the tensors copies the pieces from {@code
   * copyFrom} on.
   */
  public byte[] manifest(int copyFrom) {
    if (manifest == null) {
      CheckpointWriter out = new CheckpointWriter(KIND);
      state.saveEntries(out);
      ByteBuffer checksums = ByteBuffer.allocate(pieces.count() * Integer.BYTES);
      for (int index = 0; index < pieces.count(); index++) {
        ByteBuffer bytes = pieces.read(index);
        checksums.putInt(TensorPieces.checksum(bytes.duplicate()));
        if (index >= copyFrom) {
          copies.computeIfAbsent(index, unused -> copyOf(bytes));
        }
      }
      out.put(SHARED_BYTES, pieces.sharedBytes).put(OWN_BYTES, pieces.ownBytes);
      manifest = out.put(CHECKSUMS, checksums.array()).toFrame().toByteArray();
    }
    return manifest;
  }

  /**
   * Returns a copy of a piece, which the caller must retain to use it after {@link #close}. See
   * {@link FrameSpool#allocate}.
   */
  public Frame piece(int index) {
    return copies.computeIfAbsent(index, unused -> copyOf(pieces.read(index)));
  }

  private SpooledFrame copyOf(ByteBuffer bytes) {
    return spool.fill(bytes.remaining(), copy -> copy.write(0, bytes));
  }

  /**
   * Copies the whole snapshot into one frame, which the caller must release, for {@link
   * SnapshotLoader#loadWhole}.
   *
   * <pre>
   * | manifest's length u32 | manifest | piece... |
   * </pre>
   */
  public SpooledFrame whole() {
    byte[] head = WireReader.encode(out -> WireReader.writeBytes(out, manifest()));
    return spool.fill(
        head.length + tensorBytes(),
        copy -> {
          copy.write(0, ByteBuffer.wrap(head));
          long offset = head.length;
          for (int index = 0; index < pieces.count(); index++) {
            copy.write(offset, pieces.read(index));
            offset += pieces.size(index);
          }
        });
  }

  @Override
  public void close() {
    copies.values().forEach(SpooledFrame::release);
    copies.clear();
  }
}
