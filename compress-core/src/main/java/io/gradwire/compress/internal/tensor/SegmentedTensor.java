package io.gradwire.compress.internal.tensor;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.function.BiFunction;

/** The only implementation of {@link Tensor}: a sequence of non-empty memory segments. */
public final class SegmentedTensor implements Tensor {
  /** The {@link #device} of a tensor that is entirely in host memory. */
  public static final int HOST = -1;

  private static final int MAX_ALLOCATED_SEGMENT = 1 << 28;

  /**
   * Shared to avoid an allocation: most tensors have one segment, and a call creates several such
   * views per chunk.
   */
  private static final long[] SINGLE_SEGMENT_STARTS = {0};

  private final DataType type;
  private final TensorSegment[] segments;
  private final long[] starts;
  private final long length;
  private final int device;
  private final boolean readOnly;

  /**
   * Keeps alive the objects that would free the segments' memory if they were garbage collected.
   */
  private final List<Object> owners;

  private SegmentedTensor(
      DataType type, List<TensorSegment> newSegments, boolean readOnly, List<Object> owners) {
    this(type, newSegments.toArray(new TensorSegment[0]), readOnly, owners);
  }

  private SegmentedTensor(
      DataType type, TensorSegment[] segments, boolean readOnly, List<Object> owners) {
    this.type = type;
    this.readOnly = readOnly;
    this.owners = owners;
    this.segments = segments;
    starts = segments.length == 1 ? SINGLE_SEGMENT_STARTS : new long[segments.length];
    long total = 0;
    int found = HOST;
    for (int i = 0; i < segments.length; i++) {
      if (i > 0) {
        starts[i] = total;
      }
      total += segments[i].length();
      if (found == HOST && segments[i] instanceof TensorSegment.OnDevice onDevice) {
        found = onDevice.buffer().device();
      }
    }
    length = total;
    device = found;
  }

  private static SegmentedTensor single(DataType type, TensorSegment segment, boolean readOnly) {
    TensorSegment[] newSegments =
        segment.length() == 0 ? new TensorSegment[0] : new TensorSegment[] {segment};
    return new SegmentedTensor(type, newSegments, readOnly, List.of());
  }

  public static SegmentedTensor of(float[] array, int offset, int length) {
    Objects.checkFromIndexSize(offset, length, array.length);
    return single(DataType.FLOAT32, new TensorSegment.Heap(array, offset, length), false);
  }

  public static SegmentedTensor of(ByteBuffer buffer, DataType type) {
    if (!buffer.order().equals(ByteOrder.LITTLE_ENDIAN)) {
      throw new IllegalArgumentException(
          "the buffer is big-endian; call order(ByteOrder.LITTLE_ENDIAN) before filling it");
    }
    if (buffer.remaining() % type.bytes() != 0) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the buffer holds %d bytes, which is not a whole number of %s elements; check its"
                  + " position and limit",
              buffer.remaining(),
              type));
    }
    TensorSegment segment =
        type == DataType.FLOAT32
            ? new TensorSegment.Floats(buffer.asFloatBuffer())
            : new TensorSegment.Halves(buffer.asShortBuffer(), type == DataType.BFLOAT16);
    return single(type, segment, buffer.isReadOnly());
  }

  public static SegmentedTensor of(DeviceBuffer buffer, long length, DataType type) {
    return inSegments(
        type, length, (start, count) -> new TensorSegment.OnDevice(buffer, start, count));
  }

  private static SegmentedTensor inSegments(
      DataType type, long length, BiFunction<Long, Integer, TensorSegment> segment) {
    List<TensorSegment> newSegments = new ArrayList<>();
    for (long start = 0; start < length; start += MAX_ALLOCATED_SEGMENT) {
      newSegments.add(segment.apply(start, (int) Math.min(MAX_ALLOCATED_SEGMENT, length - start)));
    }
    return new SegmentedTensor(type, newSegments, false, List.of());
  }

  public static SegmentedTensor concat(List<? extends Tensor> tensors) {
    DataType type = tensors.isEmpty() ? DataType.FLOAT32 : tensors.get(0).dataType();
    List<TensorSegment> newSegments = new ArrayList<>();
    List<Object> owners = new ArrayList<>();
    boolean readOnly = false;
    for (Tensor tensor : tensors) {
      SegmentedTensor next = cast(tensor);
      if (next.type != type) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "cannot join a %s tensor to a %s one; reduce each type on its own",
                next.type,
                type));
      }
      Collections.addAll(newSegments, next.segments);
      if (!next.owners.isEmpty()) {
        owners.add(next.owners);
      }
      readOnly |= next.readOnly;
    }
    return new SegmentedTensor(type, newSegments, readOnly, owners);
  }

  /** Allocates zeros on the heap. */
  public static SegmentedTensor zeros(long length) {
    return inSegments(
        DataType.FLOAT32,
        length,
        (start, count) -> new TensorSegment.Heap(new float[count], 0, count));
  }

  public static SegmentedTensor cast(Tensor tensor) {
    if (requireNonNull(tensor, "tensor") instanceof SegmentedTensor ours) {
      return ours;
    }
    throw new IllegalArgumentException(
        tensor.getClass().getName() + " is not a gradwire tensor; make one with Tensor.wrap");
  }

  /** Throws if a tensor is read-only. Call it before changing any state. */
  public static void requireWritable(Tensor tensor) {
    if (cast(tensor).readOnly) {
      throw new IllegalArgumentException(
          "the tensor views a read-only buffer, but the result goes there; wrap a writable one");
    }
  }

  @Override
  public SegmentedTensor ownedBy(Object owner) {
    return new SegmentedTensor(type, segments, readOnly, List.of(owners, owner));
  }

  /**
   * The heap array that holds the tensor's first segment, or the tensor itself if that segment is
   * not a heap array.
   */
  public Object storage() {
    return segments.length > 0 && segments[0] instanceof TensorSegment.Heap heap
        ? heap.array()
        : this;
  }

  /** The first GPU that holds any of the elements, or {@link #HOST}. */
  public int device() {
    return device;
  }

  /** The locations of the elements, in order. Adjacent host segments form one extent. */
  public List<TensorMemoryExtent> extents() {
    List<TensorMemoryExtent> extents = new ArrayList<>();
    int s = 0;
    while (s < segments.length) {
      long start = starts[s];
      if (segments[s] instanceof TensorSegment.OnDevice onDevice) {
        extents.add(
            new TensorMemoryExtent(start, onDevice.length(), onDevice.buffer(), onDevice.first()));
        s++;
      } else {
        while (s < segments.length && !(segments[s] instanceof TensorSegment.OnDevice)) {
          s++;
        }
        extents.add(
            new TensorMemoryExtent(
                start, (s < segments.length ? starts[s] : length) - start, null, 0));
      }
    }
    return extents;
  }

  @Override
  public long length() {
    return length;
  }

  @Override
  public DataType dataType() {
    return type;
  }

  @Override
  public Tensor slice(long offset, long count) {
    Objects.checkFromIndexSize(offset, count, length);
    if (count == length) {
      return this;
    }
    int first = segmentAt(offset);
    TensorSegment[] newSegments =
        new TensorSegment[count == 0 ? 0 : segmentAt(offset + count - 1) - first + 1];
    long done = 0;
    for (int s = first; done < count; s++) {
      int segmentOffset = (int) (offset + done - starts[s]);
      int runLength = (int) Math.min(count - done, segments[s].length() - segmentOffset);
      newSegments[s - first] = segments[s].slice(segmentOffset, runLength);
      done += runLength;
    }
    return new SegmentedTensor(type, newSegments, readOnly, owners);
  }

  @Override
  public void read(long index, float[] to, int offset, int count) {
    transfer(index, to, offset, count, false);
  }

  @Override
  public void write(long index, float[] from, int offset, int count) {
    transfer(index, from, offset, count, true);
  }

  private void transfer(long index, float[] array, int offset, int count, boolean writing) {
    Objects.checkFromIndexSize(index, count, length);
    Objects.checkFromIndexSize(offset, count, array.length);
    int done = 0;
    for (int s = segmentAt(index); done < count; s++) {
      int segmentOffset = (int) (index + done - starts[s]);
      int runLength = Math.min(count - done, segments[s].length() - segmentOffset);
      if (writing) {
        segments[s].write(segmentOffset, array, offset + done, runLength);
      } else {
        segments[s].read(segmentOffset, array, offset + done, runLength);
      }
      done += runLength;
    }
  }

  /** One element of a tensor that is all in heap arrays. */
  public float get(long index) {
    int s = segments.length == 1 ? 0 : segmentAt(index);
    TensorSegment.Heap heap = (TensorSegment.Heap) segments[s];
    return heap.array()[heap.offset() + (int) (index - starts[s])];
  }

  /** Sets one element of a tensor that is all in heap arrays. */
  public void set(long index, float value) {
    int s = segments.length == 1 ? 0 : segmentAt(index);
    TensorSegment.Heap heap = (TensorSegment.Heap) segments[s];
    heap.array()[heap.offset() + (int) (index - starts[s])] = value;
  }

  /** Points the tile directly at a range, and returns true, if one heap array holds all of it. */
  boolean tryViewInPlace(long index, int count, TensorTile tile) {
    int s = segmentAt(index);
    int segmentOffset = (int) (index - starts[s]);
    if (segments[s] instanceof TensorSegment.Heap heap && count <= heap.length() - segmentOffset) {
      tile.pointAt(heap.array(), heap.offset() + segmentOffset);
      return true;
    }
    return false;
  }

  private int segmentAt(long index) {
    int found = Arrays.binarySearch(starts, index);
    return found >= 0 ? found : -found - 2;
  }

  @Override
  public String toString() {
    return "Tensor[" + length + " " + type + (device == HOST ? "" : " on GPU " + device) + "]";
  }
}
