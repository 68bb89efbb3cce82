package io.gradwire.internal.wire;

import io.gradwire.compress.Frame;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * A reference-counted frame of a {@link FrameSpool}. It starts with one reference, and frees its
 * space when the last is released. Reading and writing throw {@link UncheckedIOException} if its
 * file fails.
 */
public final class SpooledFrame implements Frame {
  /** The heap buffer or file that holds the bytes. */
  interface Storage {
    void read(long position, ByteBuffer to);

    void write(long position, ByteBuffer from);

    /** Called when one frame no longer needs the storage. */
    void release();
  }

  private final Storage storage;
  private final long start;
  private final long size;
  private final AtomicInteger references = new AtomicInteger(1);

  SpooledFrame(Storage storage, long start, long size) {
    this.storage = storage;
    this.start = start;
    this.size = size;
  }

  /** Adds a reference. Does nothing for other kinds of frame. */
  public static void retain(Frame frame) {
    if (frame instanceof SpooledFrame spooled) {
      spooled.references.incrementAndGet();
    }
  }

  /** Drops a reference. Does nothing for other kinds of frame. */
  public static void release(Frame frame) {
    if (frame instanceof SpooledFrame spooled && spooled.references.decrementAndGet() == 0) {
      spooled.storage.release();
    }
  }

  @Override
  public long size() {
    return size;
  }

  @Override
  public void read(long offset, ByteBuffer to) {
    storage.read(position(offset, to), to);
  }

  /** Copies the remaining bytes of a buffer to {@code offset}. */
  public void write(long offset, ByteBuffer from) {
    storage.write(position(offset, from), from);
  }

  private long position(long offset, ByteBuffer bytes) {
    if (references.get() <= 0) {
      throw new IllegalStateException("a spooled frame was used after its release");
    }
    return start + Objects.checkFromIndexSize(offset, bytes.remaining(), size);
  }

  /** Returns a stream that writes the frame from its start. */
  OutputStream output() {
    return new OutputStream() {
      private long offset;

      @Override
      public void write(int oneByte) {
        write(new byte[] {(byte) oneByte}, 0, 1);
      }

      @Override
      public void write(byte[] bytes, int from, int count) {
        SpooledFrame.this.write(offset, ByteBuffer.wrap(bytes, from, count));
        offset += count;
      }
    };
  }
}
