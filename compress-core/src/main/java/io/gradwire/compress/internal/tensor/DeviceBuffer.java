package io.gradwire.compress.internal.tensor;

/** Elements of one type in a GPU's memory. Callers have checked the bounds. */
public interface DeviceBuffer {
  /** The GPU's number. */
  int device();

  /** Copies elements to the host, and returns when they are there. */
  void read(long index, float[] to, int at, int count);

  /** Copies elements to the device, and returns when they are there. */
  void write(long index, float[] from, int at, int count);
}
