package io.gradwire.training.internal.activation;

import java.io.EOFException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Locale;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The file that holds the activation buffers beyond the memory budget. On Unix it is unlinked once
 * open, so it disappears however the process ends.
 *
 * <p>It is never mapped, since mapped pages count as the process's memory, and a full disk would be
 * a signal and not an exception.
 */
final class ActivationSpillFile implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(ActivationSpillFile.class);

  /** The JDK copies each read and write through a direct buffer of its size, and keeps that. */
  private static final int BLOCK_BYTES = 256 * 1024;

  private static final int MAX_QUEUED_PREFETCHES = 1024;
  private static final long IDLE_SECONDS = 10;

  private final Path folder;
  private final FileChannel channel;
  private final ThreadPoolExecutor prefetcher =
      new ThreadPoolExecutor(
          0,
          1,
          IDLE_SECONDS,
          TimeUnit.SECONDS,
          new ArrayBlockingQueue<>(MAX_QUEUED_PREFETCHES),
          this::newPrefetchThread,
          new ThreadPoolExecutor.DiscardPolicy());

  private volatile @Nullable Thread prefetchThread;

  /** The prefetch thread reads into this and discards it. */
  private final byte[] sink = new byte[BLOCK_BYTES];

  ActivationSpillFile(Path folder) {
    this.folder = folder;
    try {
      if (!Files.isDirectory(folder)) {
        Files.createDirectories(folder);
      }
      Path file = Files.createTempFile(folder, "gradwire-", ".buffers");
      channel =
          FileChannel.open(
              file,
              StandardOpenOption.READ,
              StandardOpenOption.WRITE,
              StandardOpenOption.DELETE_ON_CLOSE);
    } catch (IOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "%s: cannot make a file for activation buffers: %s; name another"
                  + " ActivationOptions.folder, or set fileBytes to 0",
              folder,
              e),
          e);
    }
  }

  private Thread newPrefetchThread(Runnable work) {
    Thread thread = new Thread(work, "gradwire-prefetch");
    thread.setDaemon(true);
    prefetchThread = thread;
    return thread;
  }

  void write(long position, byte[] from, int offset, int count) {
    try {
      transfer(position, from, offset, count, true);
    } catch (IOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "%s: cannot write activation buffers at byte %d of their file: %s; if the disk is"
                  + " full, free some of it, name another ActivationOptions.folder, or set"
                  + " fileBytes to what it can hold",
              folder,
              position,
              e),
          e);
    }
  }

  /** Reads bytes that were written. */
  void read(long position, byte[] to, int offset, int count) {
    try {
      transfer(position, to, offset, count, false);
    } catch (IOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "%s: cannot read activation buffers back: %s; check the disk",
              folder,
              e),
          e);
    }
  }

  private void transfer(long position, byte[] array, int offset, int count, boolean writing)
      throws IOException {
    // Clear a pending interrupt, which would close the FileChannel.
    boolean interrupted = Thread.interrupted();
    try {
      for (int done = 0; done < count; ) {
        ByteBuffer block =
            ByteBuffer.wrap(array, offset + done, Math.min(BLOCK_BYTES, count - done));
        int moved =
            writing ? channel.write(block, position + done) : channel.read(block, position + done);
        if (moved < 0) {
          throw new EOFException("the file has shrunk");
        }
        done += moved;
      }
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  /**
   * Loads ranges, given as pairs of position and size, into the page cache. The request is dropped
   * if too many are queued.
   */
  void prefetch(long[] ranges) {
    prefetcher.execute(
        () -> {
          try {
            for (int i = 0; i < ranges.length; i += 2) {
              for (long done = 0;
                  done < ranges[i + 1] && !prefetcher.isShutdown();
                  done += BLOCK_BYTES) {
                int count = (int) Math.min(BLOCK_BYTES, ranges[i + 1] - done);
                transfer(ranges[i] + done, sink, 0, count, false);
              }
            }
          } catch (IOException e) {
            LOG.debug("A prefetch failed, so the read itself will say why", e);
          }
        });
  }

  @Override
  public void close() {
    prefetcher.shutdown();
    try (channel) {
      Thread thread = prefetchThread;
      if (thread != null) {
        TimeUnit.SECONDS.timedJoin(thread, 1);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } catch (IOException e) {
      LOG.warn("Cannot close the file of activation buffers in {}", folder, e);
    }
  }
}
