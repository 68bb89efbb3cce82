package io.gradwire.server.internal.store;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.nio.ByteBuffer;

/**
 * Writes and reads frames of any size as checkpoint entries. A frame takes two entries: its bytes,
 * padded to a FLOAT32 tensor, and its length.
 */
@SuppressWarnings("ByteBufferBackingArray") // The buffer is allocated here, on the heap.
public final class ServerFrameSerializer {
  private static final String SIZE = "/bytes";
  private static final int CHUNK_BYTES = 1 << 16;

  private ServerFrameSerializer() {}

  private static long paddedFloatCount(long bytes) {
    return (bytes + Float.BYTES - 1) / Float.BYTES;
  }

  /** Adds a frame by reference, so it must not change until the checkpoint is written. */
  public static void put(CheckpointWriter out, String name, Frame frame) {
    long size = frame.size();
    out.put(name + SIZE, size)
        .put(
            name,
            DataType.FLOAT32,
            paddedFloatCount(size),
            stream -> {
              ByteBuffer chunk = ByteBuffer.allocate((int) Math.min(size, CHUNK_BYTES));
              for (long at = 0; at < size; at += chunk.limit()) {
                frame.read(at, chunk.clear().limit((int) Math.min(CHUNK_BYTES, size - at)));
                stream.write(chunk.array(), 0, chunk.limit());
              }
              stream.write(new byte[(int) (Float.BYTES * paddedFloatCount(size) - size)]);
            });
  }

  public static PagedFrame read(CheckpointEntryReader in, String name) {
    long size = in.number(name + SIZE);
    in.requireTensor(name, size < 0 ? -1 : paddedFloatCount(size), DataType.FLOAT32);
    PagedFrame frame = new PagedFrame();
    frame.resize(size);
    byte[] chunk = new byte[(int) Math.min(size, CHUNK_BYTES)];
    for (long at = 0; at < size; at += chunk.length) {
      int count = (int) Math.min(chunk.length, size - at);
      in.read(name, DataType.FLOAT32, at, chunk, count);
      frame.write(at, chunk, count);
    }
    return frame;
  }
}
