package io.gradwire.server.internal.store;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.function.Supplier;
import org.slf4j.LoggerFactory;

/**
 * The body of a request, in memory or in a temporary file. It is written once from start to end,
 * and can then be read. Its methods throw {@link UncheckedIOException} if its file fails.
 */
public interface RequestBody extends Frame {
  /** A body of no bytes. */
  RequestBody EMPTY = new InMemory(new PagedFrame(), () -> {});

  void write(long offset, ByteBuffer from);

  /**
   * Returns the bytes in memory, as codecs need them. A body in a file is copied into the scratch
   * frame.
   */
  PagedFrame load(Supplier<PagedFrame> scratch);

  /** Frees the body. Call this only once. */
  void close();

  /** A body that fits within the pool's memory budget. */
  record InMemory(PagedFrame frame, Runnable release) implements RequestBody {
    @Override
    public long size() {
      return frame.size();
    }

    @Override
    public void read(long offset, ByteBuffer to) {
      frame.read(offset, to);
    }

    @Override
    public void write(long offset, ByteBuffer from) {
      frame.write(offset, from);
    }

    @Override
    public PagedFrame load(Supplier<PagedFrame> scratch) {
      return frame;
    }

    @Override
    public void close() {
      release.run();
    }
  }

  /**
   * A body in a temporary file. Where the system allows it, the file is unlinked at once, so that a
   * killed server leaves nothing behind.
   */
  final class InFile implements RequestBody {
    private final Path folder;
    private final long size;
    private final FileChannel channel;
    private final Runnable release;

    InFile(Path folder, long size, Runnable release) {
      this.release = release;
      this.folder = folder;
      this.size = size;
      try {
        channel =
            FileChannel.open(
                Files.createTempFile(folder, "gradwire-spool-", ".tmp"),
                StandardOpenOption.READ,
                StandardOpenOption.WRITE,
                StandardOpenOption.DELETE_ON_CLOSE);
      } catch (IOException e) {
        throw failure(e);
      }
    }

    private UncheckedIOException failure(IOException e) {
      return new UncheckedIOException(
          "cannot buffer a request in a temporary file in "
              + folder
              + " ("
              + AtomicFile.describeFailure(e)
              + "); make room there, or raise the server's buffer",
          e);
    }

    @Override
    public long size() {
      return size;
    }

    @Override
    public void write(long offset, ByteBuffer from) {
      try {
        for (long at = offset; from.hasRemaining(); ) {
          at += channel.write(from, at);
        }
      } catch (IOException e) {
        throw failure(e);
      }
    }

    @Override
    public void read(long offset, ByteBuffer to) {
      try {
        for (long at = offset; to.hasRemaining(); ) {
          int count = channel.read(to, at);
          if (count < 0) {
            throw new IOException("the file has been cut short");
          }
          at += count;
        }
      } catch (IOException e) {
        throw failure(e);
      }
    }

    @Override
    public PagedFrame load(Supplier<PagedFrame> scratch) {
      PagedFrame frame = scratch.get();
      frame.copyFrom(this);
      return frame;
    }

    @Override
    public void close() {
      release.run();
      try {
        channel.close();
      } catch (IOException e) {
        LoggerFactory.getLogger(RequestBody.class)
            .warn("Cannot close a request's temporary file: {}", AtomicFile.describeFailure(e));
      }
    }
  }
}
