package io.gradwire.internal.wire;

import java.io.File;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A temporary file of a {@link FrameSpool}. It is deleted when its creator and all its frames have
 * released it. It does not use a {@code FileChannel}, which an interrupt would close.
 */
final class SpoolFile implements SpooledFrame.Storage {
  private static final Logger LOG = LoggerFactory.getLogger(SpoolFile.class);
  private static final int BUFFER_BYTES = 1 << 16;
  private static final int FILL_BYTES = 1 << 18;

  private final File path;
  private final RandomAccessFile file;
  private final boolean unlinked;
  private final byte[] buffer = new byte[BUFFER_BYTES];
  private long length;
  private int references = 1;

  /** The bytes that should exist before frames are written to them, and those that do. */
  private long reservedBytes;

  private long filledBytes;
  private volatile boolean filling;

  SpoolFile() throws IOException {
    path = Files.createTempFile(folder(), "gradwire-", ".spool").toFile();
    try {
      file = new RandomAccessFile(path, "rw");
    } finally {
      // Where the system can delete an open file, this ensures that even a killed process leaves
      // nothing behind.
      unlinked = path.delete();
    }
  }

  private static Path folder() {
    return Path.of(System.getProperty("java.io.tmpdir"));
  }

  synchronized long length() {
    return length;
  }

  /** Takes space for a frame, or returns null if the file has been freed. */
  synchronized @Nullable SpooledFrame append(long size) throws IOException {
    if (references == 0) {
      return null;
    }
    if (size > BUFFER_BYTES
        && length + size > filledBytes
        && path.getParentFile().getUsableSpace() < size) {
      throw new IOException("too little space is left");
    }
    references++;
    length += size;
    return new SpooledFrame(this, length - size, size);
  }

  /**
   * Has a thread write zeros to the next so many bytes, so that the operating system has allocated
   * their pages by the time that frames overwrite them. It does nothing if the disk lacks room.
   */
  synchronized void reserve(long bytes) {
    if (path.getParentFile().getUsableSpace() < bytes) {
      return;
    }
    reservedBytes = Math.max(reservedBytes, length + bytes);
    if (!filling) {
      Thread filler = new Thread(this::fill, "gradwire-spool");
      filler.setDaemon(true);
      filler.start();
      filling = true;
    }
  }

  private void fill() {
    byte[] zeros = new byte[FILL_BYTES];
    boolean more;
    do {
      more = fillNext(zeros);
    } while (more);
  }

  /**
   * Never writes below {@code length}, where the frames are. Returns whether there is more to do.
   */
  private synchronized boolean fillNext(byte[] zeros) {
    long start = Math.max(filledBytes, length);
    try {
      if (start < reservedBytes) {
        int count = (int) Math.min(zeros.length, reservedBytes - start);
        file.seek(start);
        file.write(zeros, 0, count);
        filledBytes = start + count;
        return true;
      }
    } catch (IOException e) {
      // A frame that needs this space reports the failure.
      cancelReserve();
    }
    filling = false;
    return false;
  }

  boolean isFilling() {
    return filling;
  }

  synchronized boolean hasReserved(long size) {
    return length + size <= reservedBytes;
  }

  /** Stops filling, and frees the reserved bytes that no frame has taken. */
  synchronized void cancelReserve() {
    reservedBytes = 0;
    try {
      if (filledBytes > length) {
        filledBytes = length;
        file.setLength(length);
      }
    } catch (IOException e) {
      LOG.warn("Could not shorten the temporary file {}: {}", path, e.toString());
    }
  }

  @Override
  public synchronized void read(long position, ByteBuffer to) {
    try {
      file.seek(position);
      while (to.hasRemaining()) {
        int count = Math.min(buffer.length, to.remaining());
        file.readFully(buffer, 0, count);
        to.put(buffer, 0, count);
      }
    } catch (IOException e) {
      throw failure("", e);
    }
  }

  @Override
  public synchronized void write(long position, ByteBuffer from) {
    try {
      file.seek(position);
      while (from.hasRemaining()) {
        int count = Math.min(buffer.length, from.remaining());
        if (from.hasArray()) {
          file.write(from.array(), from.arrayOffset() + from.position(), count);
          from.position(from.position() + count);
        } else {
          from.get(buffer, 0, count);
          file.write(buffer, 0, count);
        }
      }
    } catch (IOException e) {
      throw failure("", e);
    }
  }

  @Override
  public synchronized void release() {
    if (--references == 0) {
      try {
        file.close();
        if (!unlinked) {
          Files.delete(path.toPath());
        }
      } catch (IOException e) {
        LOG.warn("Could not remove the temporary file {}: {}", path, e.toString());
      }
    }
  }

  static UncheckedIOException failure(String prefix, IOException cause) {
    return new UncheckedIOException(
        prefix
            + "a temporary file in "
            + folder()
            + " has failed ("
            + cause
            + "); set java.io.tmpdir to a folder with room for two copies of the model",
        cause);
  }
}
