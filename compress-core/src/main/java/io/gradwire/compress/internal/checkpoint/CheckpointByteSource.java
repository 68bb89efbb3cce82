package io.gradwire.compress.internal.checkpoint;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Frame;
import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;
import java.util.Locale;

/**
 * Random access to the bytes of a checkpoint in a file or in memory, with the name to show in
 * errors.
 */
@SuppressWarnings("ByteBufferBackingArray") // CheckpointFormat.buffer allocates on the heap.
final class CheckpointByteSource implements AutoCloseable {
  private interface Reader {
    void read(long position, byte[] to, int offset, int count) throws IOException;
  }

  private final String displayName;
  private final long size;
  private final Reader reader;
  private final Closeable resource;
  private boolean closed;

  private CheckpointByteSource(String displayName, long size, Reader reader, Closeable resource) {
    this.displayName = displayName;
    this.size = size;
    this.reader = reader;
    this.resource = resource;
  }

  static CheckpointByteSource of(Frame frame, String displayName) {
    return new CheckpointByteSource(
        displayName,
        frame.size(),
        (position, to, offset, count) -> frame.read(position, ByteBuffer.wrap(to, offset, count)),
        () -> {});
  }

  /**
   * Opens a file and keeps it open, so that a concurrent save does not change what is read. Avoids
   * a channel, which an interrupt would close.
   */
  static CheckpointByteSource open(Path file) {
    try {
      if (!Files.readAttributes(file, BasicFileAttributes.class).isRegularFile()) {
        throw new CheckpointException(
            file + ": it is a folder or a device, not a gradwire checkpoint; name the saved file");
      }
      RandomAccessFile in = new RandomAccessFile(file.toFile(), "r");
      try {
        Reader reader =
            (position, to, offset, count) -> {
              in.seek(position);
              in.readFully(to, offset, count);
            };
        return new CheckpointByteSource(file.toString(), in.length(), reader, in);
      } catch (IOException e) {
        in.close();
        throw e;
      }
    } catch (NoSuchFileException e) {
      throw new UncheckedIOException(
          file + ": there is no such checkpoint; check the path, or start without restoring", e);
    } catch (IOException e) {
      throw readError(file.toString(), e);
    }
  }

  long size() {
    return size;
  }

  /** Reads into a new little-endian buffer. The caller has checked the range. */
  ByteBuffer read(long position, int count) {
    ByteBuffer bytes = CheckpointFormat.buffer(count);
    read(position, bytes.array(), count);
    return bytes;
  }

  void read(long position, byte[] to, int count) {
    if (closed) {
      throw new IllegalStateException(displayName + ": the checkpoint is closed; open it again");
    }
    try {
      // Read in chunks, because the JDK copies each read through a native buffer of the same size.
      for (int done = 0; done < count; ) {
        int chunk = Math.min(CheckpointFormat.CHUNK_BYTES, count - done);
        reader.read(position + done, to, done, chunk);
        done += chunk;
      }
    } catch (EOFException e) {
      throw damagedError("it shrank while it was being read");
    } catch (IOException e) {
      throw readError(displayName, e);
    }
  }

  CheckpointException error(String problem) {
    return new CheckpointException(displayName + ": " + problem);
  }

  @SuppressWarnings("AnnotateFormatMethod") // The annotation would be a new dependency.
  CheckpointException damagedError(String format, Object... arguments) {
    String detail = String.format(Locale.ROOT, format, arguments);
    return error(
        "the checkpoint is damaged or cut short ("
            + detail
            + "); use another copy, or start without it");
  }

  private static UncheckedIOException readError(String displayName, IOException e) {
    return new UncheckedIOException(
        displayName
            + ": cannot read the checkpoint: "
            + AtomicFile.describeFailure(e)
            + "; check the path, its permissions and the disk",
        e);
  }

  @Override
  public void close() {
    closed = true;
    try {
      resource.close();
    } catch (IOException e) {
      throw readError(displayName, e);
    }
  }
}
