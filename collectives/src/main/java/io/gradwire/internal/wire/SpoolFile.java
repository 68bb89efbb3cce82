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

/** A temporary file of a {@link FrameSpool}. It is deleted when its creator and all its frames have released it. It does not use a {@code FileChannel}, which an interrupt would close. */
final class SpoolFile implements SpooledFrame.Storage {
  private static final Logger LOG = LoggerFactory.getLogger(SpoolFile.class);
  private static final int PIECE_BYTES = 1 << 16;

  private final File name;
  private final RandomAccessFile file;
  private final boolean unlinked;
  private final byte[] piece = new byte[PIECE_BYTES];
  private long length;
  private int references = 1;

  SpoolFile() throws IOException {
    name = Files.createTempFile(folder(), "gradwire-", ".spool").toFile();
    try {
      file = new RandomAccessFile(name, "rw");
    } finally {
      // Where the system can delete an open file, this ensures that even a killed process leaves
      // nothing behind.
      unlinked = name.delete();
    }
  }

  private static Path folder() {
    return Path.of(System.getProperty("java.io.tmpdir"));
  }

  synchronized long length() {
    return length;
  }

  /** Reserves space for a frame, or returns null if the file has been freed. */
  synchronized @Nullable SpooledFrame append(long size) throws IOException {
    if (references == 0) {
      return null;
    }
    if (size > PIECE_BYTES && name.getParentFile().getUsableSpace() < size) {
      throw new IOException("too little space is left");
    }
    references++;
    length += size;
    return new SpooledFrame(this, length - size, size);
  }

  @Override
  public synchronized void read(long position, ByteBuffer to) {
    try {
      file.seek(position);
      while (to.hasRemaining()) {
        int count = Math.min(piece.length, to.remaining());
        file.readFully(piece, 0, count);
        to.put(piece, 0, count);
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
        int count = Math.min(piece.length, from.remaining());
        from.get(piece, 0, count);
        file.write(piece, 0, count);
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
          Files.delete(name.toPath());
        }
      } catch (IOException e) {
        LOG.warn("Could not remove the temporary file {}: {}", name, e.toString());
      }
    }
  }

  static UncheckedIOException failure(String opening, IOException cause) {
    return new UncheckedIOException(
        opening
            + "a temporary file in "
            + folder()
            + " has failed ("
            + cause
            + "); set java.io.tmpdir to a folder with room for five copies of the model",
        cause);
  }
}
