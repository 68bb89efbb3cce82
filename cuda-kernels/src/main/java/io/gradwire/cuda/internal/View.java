package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import java.nio.ByteBuffer;

/** A tensor as a kernel takes it; see tensor.cuh. */
record View(long address, long length, int runs, DataType type) {
  static final int BYTES = 24;

  /** Stands for no tensor. */
  static final View NONE = new View(0, 0, 0, DataType.FLOAT32);

  @SuppressWarnings("EnumOrdinal") // The comparison at first use would show a change of order.
  ByteBuffer put(ByteBuffer out) {
    return out.putLong(address).putLong(length).putInt(runs).putInt(type.ordinal());
  }
}
