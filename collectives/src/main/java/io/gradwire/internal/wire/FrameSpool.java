package io.gradwire.internal.wire;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Locale;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Stores copies of a model or of results that are in transit between workers. A few megabytes stay
 * on the heap and the rest goes to temporary files, since a heap that is large enough for training
 * may not fit a second model. The caller must release every frame that it gets. Only one thread at
 * a time may allocate.
 */
public final class FrameSpool {
  private static final long HEAP_BYTES = 4 << 20;

  /** Roughly the heap that a frame takes in addition to its contents. */
  private static final int OVERHEAD_BYTES = 4096;

  /**
   * A file is freed only when its last frame is, so a long queue of frames is spread over many
   * files.
   */
  private static final long FILE_BYTES = 64 << 20;

  private static final int COPY_BYTES = 1 << 16;

  private final AtomicLong heapBytes = new AtomicLong();
  private @Nullable SpoolFile file;
  private @Nullable SpoolFile reserved;

  /** Whether so many bytes are worth a {@link #reserve}, since most would go to a file. */
  public static boolean needsFile(long bytes) {
    return bytes > 2 * HEAP_BYTES;
  }

  /**
   * Prepares file space in the background for frames that will soon be allocated, until {@link
   * #cancelReserve}. Writing to new pages of a file costs several times as much as a copy in
   * memory, while overwriting costs little more. If there is no space, {@link #allocate} deals with
   * that.
   */
  public void reserve(long bytes) {
    try {
      reserved = reserved == null ? new SpoolFile() : reserved;
      reserved.reserve(bytes);
    } catch (IOException e) {
      reserved = null;
    }
  }

  /** Whether space is still being prepared. Frames may be allocated meanwhile. */
  public boolean isReserving() {
    return reserved != null && reserved.isFilling();
  }

  /** Frees the reserved space that no frame has taken. */
  public void cancelReserve() {
    if (reserved != null) {
      reserved.cancelReserve();
      reserved.release();
      reserved = null;
    }
  }

  /**
   * Allocates a frame whose contents are undefined.
   *
   * @throws UncheckedIOException if there is space neither in a file nor on the heap
   */
  public SpooledFrame allocate(long size) {
    if (heapBytes.get() + size + OVERHEAD_BYTES <= HEAP_BYTES) {
      return onHeap(size);
    }
    try {
      return inFile(size);
    } catch (IOException e) {
      Runtime jvm = Runtime.getRuntime();
      long spooled = heapBytes.get();
      long freeBytes = jvm.maxMemory() - jvm.totalMemory() + jvm.freeMemory() + spooled;
      if (spooled + size <= freeBytes / 2) {
        return onHeap(size);
      }
      throw SpoolFile.failure(
          String.format(Locale.ROOT, "the heap has no room for %,d bytes, and ", spooled + size),
          e);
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
    if (reserved != null && reserved.hasReserved(size)) {
      return requireNonNull(reserved.append(size));
    }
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

  /** Copies a frame into the spool. See {@link #allocate}. */
  public SpooledFrame copy(Frame source) {
    return fill(
        source.size(),
        copy -> {
          ByteBuffer buffer = ByteBuffer.allocate((int) Math.min(source.size(), COPY_BYTES));
          for (long offset = 0; offset < source.size(); offset += COPY_BYTES) {
            source.read(
                offset, buffer.clear().limit((int) Math.min(COPY_BYTES, source.size() - offset)));
            copy.write(offset, buffer.rewind());
          }
        });
  }

  /**
   * Serializes a checkpoint into a frame, with the same bytes as its file would have. See {@link
   * #allocate}.
   */
  public SpooledFrame write(CheckpointWriter writer) {
    return fill(
        writer.size(),
        copy -> {
          try {
            writer.writeTo(copy.output());
          } catch (IOException e) {
            throw new UncheckedIOException(e);
          }
        });
  }

  /** Allocates a frame and has it written, or releases it if that fails. See {@link #allocate}. */
  public SpooledFrame fill(long size, Consumer<SpooledFrame> writer) {
    SpooledFrame frame = allocate(size);
    try {
      writer.accept(frame);
      return frame;
    } catch (RuntimeException | Error e) {
      SpooledFrame.release(frame);
      throw e;
    }
  }
}
