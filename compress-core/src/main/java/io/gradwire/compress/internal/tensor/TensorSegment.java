package io.gradwire.compress.internal.tensor;

import java.nio.FloatBuffer;
import java.nio.ShortBuffer;

/** One contiguous piece of a {@link SegmentedTensor}'s memory. Callers have checked the bounds. */
sealed interface TensorSegment {
  int length();

  TensorSegment slice(int index, int count);

  void read(int index, float[] to, int at, int count);

  void write(int index, float[] from, int at, int count);

  /** A range of a heap array, which kernels use in place. */
  @SuppressWarnings("ArrayRecordComponent") // A view: the array is shared on purpose.
  record Heap(float[] array, int offset, int length) implements TensorSegment {
    @Override
    public TensorSegment slice(int index, int count) {
      return new Heap(array, offset + index, count);
    }

    @Override
    public void read(int index, float[] to, int at, int count) {
      System.arraycopy(array, offset + index, to, at, count);
    }

    @Override
    public void write(int index, float[] from, int at, int count) {
      System.arraycopy(from, at, array, offset + index, count);
    }
  }

  /** A buffer of fp32. */
  record Floats(FloatBuffer buffer) implements TensorSegment {
    @Override
    public int length() {
      return buffer.capacity();
    }

    @Override
    public TensorSegment slice(int index, int count) {
      return new Floats(buffer.slice(index, count));
    }

    @Override
    public void read(int index, float[] to, int at, int count) {
      buffer.get(index, to, at, count);
    }

    @Override
    public void write(int index, float[] from, int at, int count) {
      buffer.put(index, from, at, count);
    }
  }

  /** A range of a GPU's memory. */
  record OnDevice(DeviceBuffer buffer, long first, int length) implements TensorSegment {
    @Override
    public TensorSegment slice(int index, int count) {
      return new OnDevice(buffer, first + index, count);
    }

    @Override
    public void read(int index, float[] to, int at, int count) {
      buffer.read(first + index, to, at, count);
    }

    @Override
    public void write(int index, float[] from, int at, int count) {
      buffer.write(first + index, from, at, count);
    }
  }

  /** A buffer of bf16 if {@code bfloat16}, else of fp16. */
  record Halves(ShortBuffer buffer, boolean bfloat16) implements TensorSegment {
    @Override
    public int length() {
      return buffer.capacity();
    }

    @Override
    public TensorSegment slice(int index, int count) {
      return new Halves(buffer.slice(index, count), bfloat16);
    }

    @Override
    public void read(int index, float[] to, int at, int count) {
      for (int i = 0; i < count; i++) {
        short bits = buffer.get(index + i);
        to[at + i] = bfloat16 ? HalfFloats.fromBfloat16(bits) : HalfFloats.fromFloat16(bits);
      }
    }

    @Override
    public void write(int index, float[] from, int at, int count) {
      for (int i = 0; i < count; i++) {
        float value = from[at + i];
        buffer.put(
            index + i, bfloat16 ? HalfFloats.toBfloat16(value) : HalfFloats.toFloat16(value));
      }
    }
  }
}
