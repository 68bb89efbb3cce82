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

/** The implementation of {@link Frame}. It stores its bytes in pages, so that it can exceed 2 GiB, and is reused from step to step. */
public final class PagedFrame implements Frame {
  private static final int PAGE_BITS = 22;
  private static final int PAGE = 1 << PAGE_BITS;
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
      long room = (bytes + Math.min(bytes / 8, PAGE) + SLACK) & -Integer.BYTES;
      byte[][] fresh = new byte[Math.toIntExact((room + PAGE - 1) >>> PAGE_BITS)][];
      Arrays.setAll(fresh, i -> new byte[(int) Math.min(PAGE, room - ((long) i << PAGE_BITS))]);
      pages = fresh;
      capacity = room;
    }
    size = bytes;
  }

  /** Like {@link #resize}, but never shrinks the capacity. For sizes that vary widely. */
  public void resizeKeepingRoom(long bytes) {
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
    for (ByteBuffer piece : pieces(offset, to.remaining())) {
      to.put(piece);
    }
  }

  /** Copies bytes from {@code offset} on to the start of an array. */
  public void read(long offset, byte[] to, int count) {
    transfer(offset, to, count, false);
  }

  /** Copies a range of another frame to {@code offset}. */
  public void write(long offset, Frame other, long start, long bytes) {
    long from = start;
    for (ByteBuffer piece : pieces(offset, bytes)) {
      int count = piece.remaining();
      other.read(from, piece);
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
      int inside = (int) ((offset + done) & (PAGE - 1));
      int run = Math.min(PAGE - inside, count - done);
      if (writing) {
        System.arraycopy(array, done, page(offset + done), inside, run);
      } else {
        System.arraycopy(page(offset + done), inside, array, done, run);
      }
      done += run;
    }
  }

  /** Copies a buffer's remaining bytes to {@code offset}. */
  public void write(long offset, ByteBuffer from) {
    for (ByteBuffer piece : pieces(offset, from.remaining())) {
      int count = piece.remaining();
      piece.put(from.slice(from.position(), count));
      from.position(from.position() + count);
    }
  }

  /** Views {@code length} elements from {@code offset}, a multiple of 4, as a tensor. */
  public Tensor asTensor(long offset, long length, DataType type) {
    return Tensor.concat(
        pieces(offset, length * type.bytes()).stream()
            .map(piece -> Tensor.wrap(piece, type))
            .toList());
  }

  private List<ByteBuffer> pieces(long offset, long count) {
    Objects.checkFromIndexSize(offset, count, size);
    List<ByteBuffer> pieces = new ArrayList<>();
    for (long at = offset; at < offset + count; ) {
      int inside = (int) (at & (PAGE - 1));
      int run = (int) Math.min(PAGE - inside, offset + count - at);
      pieces.add(ByteBuffer.wrap(page(at), inside, run).order(ByteOrder.LITTLE_ENDIAN));
      at += run;
    }
    return pieces;
  }

  /** The 32-bit word at an offset that is a multiple of 4. Its last bytes may lie past the frame's end. */
  int word(long offset) {
    return (int) INTS.get(page(offset), (int) (offset & (PAGE - 1)));
  }

  void setWord(long offset, int word) {
    INTS.set(page(offset), (int) (offset & (PAGE - 1)), word);
  }

  private byte[] page(long offset) {
    return pages[(int) (offset >>> PAGE_BITS)];
  }
}
