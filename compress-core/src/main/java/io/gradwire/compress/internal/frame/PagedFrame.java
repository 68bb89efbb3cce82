package io.gradwire.compress.internal.frame;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;

/**
 * The implementation of {@link Frame}. It stores its bytes in pages, so that it can exceed 2 GiB,
 * and is reused from step to step.
 */
public final class PagedFrame implements Frame {
  private static final int PAGE_BITS = 22;
  private static final int PAGE_BYTES = 1 << PAGE_BITS;
  private static final int SLACK = 4096;
  private static final VarHandle INTS =
      MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.LITTLE_ENDIAN);

  private byte[][] pages = new byte[0][];
  private long capacity;
  private long size;

  public static PagedFrame cast(Frame frame) {
    if (requireNonNull(frame, "frame") instanceof PagedFrame ours) {
      return ours;
    }
    throw new IllegalArgumentException(
        frame.getClass().getName() + " is not a gradwire frame; make one with Frame.of");
  }

  /** Sets the size and leaves the contents undefined. Frees capacity that far exceeds the size. */
  public void resize(long bytes) {
    if (bytes > capacity || capacity > 2 * bytes + 2 * SLACK) {
      // Allocate a little extra, so that small changes in size between steps need no allocation.
      long newCapacity = (bytes + Math.min(bytes / 8, PAGE_BYTES) + SLACK) & -Integer.BYTES;
      byte[][] newPages = new byte[Math.toIntExact((newCapacity + PAGE_BYTES - 1) >>> PAGE_BITS)][];
      Arrays.setAll(
          newPages,
          i -> new byte[(int) Math.min(PAGE_BYTES, newCapacity - ((long) i << PAGE_BITS))]);
      pages = newPages;
      capacity = newCapacity;
    }
    size = bytes;
  }

  /** Like {@link #resize}, but never shrinks the capacity. For sizes that vary widely. */
  public void resizeKeepingCapacity(long bytes) {
    if (bytes > capacity) {
      resize(bytes);
    }
    size = bytes;
  }

  /** Replaces the contents with a copy of another frame. */
  public void copyFrom(Frame other) {
    copyFrom(other, 0, other.size());
  }

  /** Replaces the contents with a copy of a range of another frame. */
  public void copyFrom(Frame other, long start, long bytes) {
    resize(bytes);
    write(0, other, start, bytes);
  }

  /** Drops the bytes from {@code bytes} on. */
  public void truncate(long bytes) {
    Objects.checkFromToIndex(0, bytes, size);
    size = bytes;
  }

  @Override
  public long size() {
    return size;
  }

  @Override
  public void read(long offset, ByteBuffer to) {
    for (ByteBuffer buffer : buffers(offset, to.remaining())) {
      to.put(buffer);
    }
  }

  /** Copies bytes from {@code offset} on to the start of an array. */
  public void read(long offset, byte[] to, int count) {
    transfer(offset, to, count, false);
  }

  /** Copies a range of another frame to {@code offset}. */
  public void write(long offset, Frame other, long start, long bytes) {
    long from = start;
    for (ByteBuffer buffer : buffers(offset, bytes)) {
      int count = buffer.remaining();
      other.read(from, buffer);
      from += count;
    }
  }

  /** Copies the start of an array to {@code offset}. */
  public void write(long offset, byte[] from, int count) {
    transfer(offset, from, count, true);
  }

  private void transfer(long offset, byte[] array, int count, boolean writing) {
    Objects.checkFromIndexSize(offset, count, size);
    for (int done = 0; done < count; ) {
      int pageOffset = (int) ((offset + done) & (PAGE_BYTES - 1));
      int length = Math.min(PAGE_BYTES - pageOffset, count - done);
      if (writing) {
        System.arraycopy(array, done, page(offset + done), pageOffset, length);
      } else {
        System.arraycopy(page(offset + done), pageOffset, array, done, length);
      }
      done += length;
    }
  }

  /** Copies a buffer's remaining bytes to {@code offset}. */
  public void write(long offset, ByteBuffer from) {
    for (ByteBuffer buffer : buffers(offset, from.remaining())) {
      int count = buffer.remaining();
      buffer.put(from.slice(from.position(), count));
      from.position(from.position() + count);
    }
  }

  /** Views {@code length} elements from {@code offset}, a multiple of 4, as a tensor. */
  public Tensor asTensor(long offset, long length, DataType type) {
    return Tensor.concat(
        buffers(offset, length * type.bytes()).stream()
            .map(buffer -> Tensor.wrap(buffer, type))
            .toList());
  }

  private List<ByteBuffer> buffers(long offset, long count) {
    Objects.checkFromIndexSize(offset, count, size);
    List<ByteBuffer> buffers = new ArrayList<>();
    for (long at = offset; at < offset + count; ) {
      int pageOffset = (int) (at & (PAGE_BYTES - 1));
      int length = (int) Math.min(PAGE_BYTES - pageOffset, offset + count - at);
      buffers.add(ByteBuffer.wrap(page(at), pageOffset, length).order(ByteOrder.LITTLE_ENDIAN));
      at += length;
    }
    return buffers;
  }

  /**
   * The 32-bit word at an offset that is a multiple of 4. Its last bytes may lie past the frame's
   * end.
   */
  public int word(long offset) {
    return (int) INTS.get(page(offset), (int) (offset & (PAGE_BYTES - 1)));
  }

  public void setWord(long offset, int word) {
    INTS.set(page(offset), (int) (offset & (PAGE_BYTES - 1)), word);
  }

  private byte[] page(long offset) {
    return pages[(int) (offset >>> PAGE_BITS)];
  }
}
