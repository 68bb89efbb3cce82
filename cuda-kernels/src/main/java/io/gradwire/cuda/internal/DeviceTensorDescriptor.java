package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import java.nio.ByteBuffer;

/**
 * Describes a tensor in device memory, as a kernel argument. It mirrors the struct in tensor.cuh.
 */
record DeviceTensorDescriptor(long address, long length, int segments, DataType type) {
  static final int BYTES = 24;

  /** Stands for an absent tensor. */
  static final DeviceTensorDescriptor NONE = new DeviceTensorDescriptor(0, 0, 0, DataType.FLOAT32);

  @SuppressWarnings("EnumOrdinal") // The self-test at first use would detect a reordered enum.
  ByteBuffer writeTo(ByteBuffer out) {
    return out.putLong(address).putLong(length).putInt(segments).putInt(type.ordinal());
  }
}
