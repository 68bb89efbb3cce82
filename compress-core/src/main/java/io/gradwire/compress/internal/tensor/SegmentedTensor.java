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

  /** Shared to avoid an allocation: most tensors have one segment, and a call creates several such views per chunk. */
  private static final long[] ONE_START = {0};

  private final DataType type;
  private final Segment[] segments;
  private final long[] starts;
  private final long length;
  private final int device;
  private final boolean readOnly;

  /** Keeps alive the objects that would free the segments' memory if they were garbage collected. */
  private final List<Object> owners;

  private SegmentedTensor(
      DataType type, List<Segment> pieces, boolean readOnly, List<Object> owners) {
    this(type, pieces.toArray(new Segment[0]), readOnly, owners);
  }

  private SegmentedTensor(
      DataType type, Segment[] segments, boolean readOnly, List<Object> owners) {
    this.type = type;
    this.readOnly = readOnly;
    this.owners = owners;
    this.segments = segments;
    starts = segments.length == 1 ? ONE_START : new long[segments.length];
    long total = 0;
    int found = HOST;
    for (int i = 0; i < segments.length; i++) {
      if (i > 0) {
        starts[i] = total;
      }
      total += segments[i].length();
      if (found == HOST && segments[i] instanceof Segment.OnDevice onDevice) {
        found = onDevice.buffer().device();
      }
    }
    length = total;
    device = found;
  }

  private static SegmentedTensor single(DataType type, Segment segment, boolean readOnly) {
    Segment[] pieces = segment.length() == 0 ? new Segment[0] : new Segment[] {segment};
    return new SegmentedTensor(type, pieces, readOnly, List.of());
  }

  public static SegmentedTensor of(float[] array, int offset, int length) {
    Objects.checkFromIndexSize(offset, length, array.length);
    return single(DataType.FLOAT32, new Segment.Heap(array, offset, length), false);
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
    Segment segment =
        type == DataType.FLOAT32
            ? new Segment.Floats(buffer.asFloatBuffer())
            : new Segment.Halves(buffer.asShortBuffer(), type == DataType.BFLOAT16);
    return single(type, segment, buffer.isReadOnly());
  }

  public static SegmentedTensor of(DeviceBuffer buffer, long length, DataType type) {
    return cut(type, length, (start, count) -> new Segment.OnDevice(buffer, start, count));
  }

  private static SegmentedTensor cut(
      DataType type, long length, BiFunction<Long, Integer, Segment> segment) {
    List<Segment> pieces = new ArrayList<>();
    for (long start = 0; start < length; start += MAX_ALLOCATED_SEGMENT) {
      pieces.add(segment.apply(start, (int) Math.min(MAX_ALLOCATED_SEGMENT, length - start)));
    }
    return new SegmentedTensor(type, pieces, false, List.of());
  }

  public static SegmentedTensor concat(List<? extends Tensor> tensors) {
    DataType type = tensors.isEmpty() ? DataType.FLOAT32 : tensors.get(0).dataType();
    List<Segment> pieces = new ArrayList<>();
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
      Collections.addAll(pieces, next.segments);
      if (!next.owners.isEmpty()) {
        owners.add(next.owners);
      }
      readOnly |= next.readOnly;
    }
    return new SegmentedTensor(type, pieces, readOnly, owners);
  }

  /** Allocates zeros on the heap. */
  public static SegmentedTensor zeros(long length) {
    return cut(
        DataType.FLOAT32, length, (start, count) -> new Segment.Heap(new float[count], 0, count));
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

  /** The same view, which also keeps {@code owner} from being collected. */
  public SegmentedTensor ownedBy(Object owner) {
    return new SegmentedTensor(type, segments, readOnly, List.of(owners, owner));
  }

  /** The heap array that holds the tensor's first segment, or the tensor itself if that segment is not a heap array. */
  public Object storage() {
    return segments.length > 0 && segments[0] instanceof Segment.Heap heap ? heap.array() : this;
  }

  /** The first GPU that holds any of the elements, or {@link #HOST}. */
  public int device() {
    return device;
  }

  /** The locations of the elements, in order. Adjacent host segments form one extent. */
  public List<Extent> extents() {
    List<Extent> extents = new ArrayList<>();
    int s = 0;
    while (s < segments.length) {
      long start = starts[s];
      if (segments[s] instanceof Segment.OnDevice onDevice) {
        extents.add(new Extent(start, onDevice.length(), onDevice.buffer(), onDevice.first()));
        s++;
      } else {
        while (s < segments.length && !(segments[s] instanceof Segment.OnDevice)) {
          s++;
        }
        extents.add(new Extent(start, (s < segments.length ? starts[s] : length) - start, null, 0));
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
    Segment[] pieces = new Segment[count == 0 ? 0 : segmentAt(offset + count - 1) - first + 1];
    long done = 0;
    for (int s = first; done < count; s++) {
      int inside = (int) (offset + done - starts[s]);
      int run = (int) Math.min(count - done, segments[s].length() - inside);
      pieces[s - first] = segments[s].slice(inside, run);
      done += run;
    }
    return new SegmentedTensor(type, pieces, readOnly, owners);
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
      int inside = (int) (index + done - starts[s]);
      int run = Math.min(count - done, segments[s].length() - inside);
      if (writing) {
        segments[s].write(inside, array, offset + done, run);
      } else {
        segments[s].read(inside, array, offset + done, run);
      }
      done += run;
    }
  }

  /** One element of a tensor that {@link #zeros} made. */
  public float get(long index) {
    return allocated(index)[(int) (index % MAX_ALLOCATED_SEGMENT)];
  }

  /** Sets one element of a tensor that {@link #zeros} made. */
  public void set(long index, float value) {
    allocated(index)[(int) (index % MAX_ALLOCATED_SEGMENT)] = value;
  }

  private float[] allocated(long index) {
    return ((Segment.Heap) segments[(int) (index / MAX_ALLOCATED_SEGMENT)]).array();
  }

  /** Points the tile directly at a range, and returns true, if one heap array holds all of it. */
  boolean expose(long index, int count, Tile tile) {
    int s = segmentAt(index);
    int inside = (int) (index - starts[s]);
    if (segments[s] instanceof Segment.Heap heap && count <= heap.length() - inside) {
      tile.point(heap.array(), heap.offset() + inside);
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
