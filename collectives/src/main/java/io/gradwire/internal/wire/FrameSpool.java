package io.gradwire.internal.wire;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Locale;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/**
 * Holds copies of a model or of results on their way between workers. A few megabytes stay on the
 * heap and the rest goes to temporary files, since a heap that fits the training need not fit a
 * second model. Release every frame that it gives. One thread at a time may ask for frames.
 */
public final class FrameSpool {
  private static final long HEAP_BYTES = 4 << 20;

  /** About what a frame on the heap takes beyond its contents. */
  private static final int OVERHEAD_BYTES = 4096;

  /** A file is freed only with its last frame, so a long queue is spread over many. */
  private static final long FILE_BYTES = 64 << 20;

  private static final int COPY_BYTES = 1 << 16;

  private final AtomicLong heapBytes = new AtomicLong();
  private @Nullable SpoolFile file;

  /**
   * Makes a frame whose contents are undefined.
   *
   * @throws UncheckedIOException if there is room neither in a file nor on the heap
   */
  public SpooledFrame allocate(long size) {
    if (heapBytes.get() + size + OVERHEAD_BYTES <= HEAP_BYTES) {
      return onHeap(size);
    }
    try {
      return inFile(size);
    } catch (IOException e) {
      Runtime jvm = Runtime.getRuntime();
      if (heapBytes.get() + size <= (jvm.maxMemory() - jvm.totalMemory() + jvm.freeMemory()) / 2) {
        return onHeap(size);
      }
      throw SpoolFile.failure(
          String.format(Locale.ROOT, "the heap has no room for %,d bytes, and ", size), e);
    }
  }

  private SpooledFrame onHeap(long size) {
    PagedFrame bytes = new PagedFrame();
    bytes.resize(size);
    heapBytes.addAndGet(size + OVERHEAD_BYTES);
    SpooledFrame.Storage storage =
        new SpooledFrame.Storage() {
          @Override
          public void read(long position, ByteBuffer to) {
            bytes.read(position, to);
          }

          @Override
          public void write(long position, ByteBuffer from) {
            bytes.write(position, from);
          }

          @Override
          public void release() {
            heapBytes.addAndGet(-size - OVERHEAD_BYTES);
          }
        };
    return new SpooledFrame(storage, 0, size);
  }

  private SpooledFrame inFile(long size) throws IOException {
    SpooledFrame frame = file == null || file.length() >= FILE_BYTES ? null : file.append(size);
    if (frame != null) {
      return frame;
    }
    SpoolFile fresh = new SpoolFile();
    file = fresh;
    try {
      return requireNonNull(fresh.append(size));
    } finally {
      fresh.release();
    }
  }

  /** See {@link #allocate}. */
  public SpooledFrame copy(Frame source) {
    return fill(
        source.size(),
        out -> {
          byte[] piece = new byte[(int) Math.min(source.size(), COPY_BYTES)];
          for (long at = 0; at < source.size(); at += piece.length) {
            int count = (int) Math.min(piece.length, source.size() - at);
            source.read(at, ByteBuffer.wrap(piece, 0, count));
            out.write(piece, 0, count);
          }
        });
  }

  /** Holds the bytes that a file of these contents would have. See {@link #allocate}. */
  public SpooledFrame write(Contents contents) {
    return fill(contents.size(), contents::writeTo);
  }

  private SpooledFrame fill(long size, Contents.Value writer) {
    SpooledFrame frame = allocate(size);
    try (OutputStream out = frame.output()) {
      writer.writeTo(out);
      SpooledFrame.retain(frame);
      return frame;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    } finally {
      SpooledFrame.release(frame);
    }
  }
}
