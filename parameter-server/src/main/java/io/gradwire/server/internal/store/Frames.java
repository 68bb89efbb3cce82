package io.gradwire.server.internal.store;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.nio.ByteBuffer;

/** Writes and reads frames of any size as checkpoint entries. A frame takes two entries: its bytes, padded to a FLOAT32 tensor, and its length. */
@SuppressWarnings("ByteBufferBackingArray") // The buffer is allocated here, on the heap.
public final class Frames {
  private static final String SIZE = "/bytes";
  private static final int PIECE_BYTES = 1 << 16;

  private Frames() {}

  private static long words(long bytes) {
    return (bytes + Float.BYTES - 1) / Float.BYTES;
  }

  /** Adds a frame by reference, so it must not change until the checkpoint is written. */
  public static void put(Contents out, String name, Frame frame) {
    long size = frame.size();
    out.put(name + SIZE, size)
        .put(
            name,
            DataType.FLOAT32,
            words(size),
            stream -> {
              ByteBuffer piece = ByteBuffer.allocate((int) Math.min(size, PIECE_BYTES));
              for (long at = 0; at < size; at += piece.limit()) {
                frame.read(at, piece.clear().limit((int) Math.min(PIECE_BYTES, size - at)));
                stream.write(piece.array(), 0, piece.limit());
              }
              stream.write(new byte[(int) (Float.BYTES * words(size) - size)]);
            });
  }

  public static PagedFrame read(Checkpoint in, String name) {
    long size = in.number(name + SIZE);
    in.requireFit(name, size < 0 ? -1 : words(size), DataType.FLOAT32);
    PagedFrame frame = new PagedFrame();
    frame.resize(size);
    byte[] piece = new byte[(int) Math.min(size, PIECE_BYTES)];
    for (long at = 0; at < size; at += piece.length) {
      int count = (int) Math.min(piece.length, size - at);
      in.read(name, DataType.FLOAT32, at, piece, count);
      frame.write(at, piece, count);
    }
    return frame;
  }
}
