package io.gradwire.internal.snapshot;

import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import java.util.zip.CRC32C;

/**
 * Cuts a state's tensors into pieces, the shared tensors first, and converts one piece at a time to
 * and from little-endian bytes. The cuts depend only on each tensor's length, so all workers make
 * the same ones. Converting through fp32 preserves every bit of a 16-bit type.
 */
final class TensorPieces {
  private static final int MAX_PIECE_ELEMENTS = 1 << 16;

  /** A small tensor is cut this often too, so that its donors get even shares. */
  private static final int MIN_PIECES_PER_TENSOR = 16;

  private record Piece(Tensor tensor, long offset, int length) {}

  private final List<Piece> pieces = new ArrayList<>();
  private final float[] values;
  private final byte[] buffer;

  final long sharedBytes;
  final long ownBytes;
  final int sharedCount;

  TensorPieces(SnapshotStateAccessor state) {
    sharedBytes = cut(state.sharedTensors());
    sharedCount = pieces.size();
    ownBytes = cut(state.ownTensors());
    values = new float[pieces.stream().mapToInt(Piece::length).max().orElse(0)];
    buffer = new byte[values.length * Float.BYTES];
  }

  /** Appends the tensors' pieces, and returns their size in bytes. */
  private long cut(List<Tensor> tensors) {
    for (Tensor tensor : tensors) {
      long length = tensor.length();
      long step = Math.min(MAX_PIECE_ELEMENTS, Math.max(1, length / MIN_PIECES_PER_TENSOR));
      for (long offset = 0; offset < length; offset += step) {
        pieces.add(new Piece(tensor, offset, (int) Math.min(step, length - offset)));
      }
    }
    return totalBytes(tensors);
  }

  static long totalBytes(List<Tensor> tensors) {
    return tensors.stream().mapToLong(tensor -> tensor.length() * tensor.dataType().bytes()).sum();
  }

  int count() {
    return pieces.size();
  }

  int size(int index) {
    return pieces.get(index).length * pieces.get(index).tensor.dataType().bytes();
  }

  /** Returns a piece's bytes, which are valid until the next call. */
  ByteBuffer read(int index) {
    Piece piece = pieces.get(index);
    piece.tensor.read(piece.offset, values, 0, piece.length);
    Tensor.wrap(bytesOf(index), piece.tensor.dataType()).write(0, values, 0, piece.length);
    return bytesOf(index);
  }

  /**
   * Overwrites a piece with the bytes at an offset of a frame, if they have the given checksum.
   * Returns whether they have.
   */
  boolean write(int index, Frame source, long offset, int checksum) {
    source.read(offset, bytesOf(index));
    if (checksum(bytesOf(index)) != checksum) {
      return false;
    }
    Piece piece = pieces.get(index);
    Tensor.wrap(bytesOf(index), piece.tensor.dataType()).read(0, values, 0, piece.length);
    piece.tensor.write(piece.offset, values, 0, piece.length);
    return true;
  }

  private ByteBuffer bytesOf(int index) {
    return ByteBuffer.wrap(buffer, 0, size(index)).order(ByteOrder.LITTLE_ENDIAN);
  }

  static int checksum(ByteBuffer bytes) {
    CRC32C crc = new CRC32C();
    crc.update(bytes);
    return (int) crc.getValue();
  }
}
