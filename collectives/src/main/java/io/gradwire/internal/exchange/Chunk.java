package io.gradwire.internal.exchange;

import io.gradwire.transport.internal.Parcel;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** The body of a received DATA message. Each {@link Exchange} defines what phase and offset mean. Close it to free its buffer and its part of the sender's window. */
record Chunk(int phase, long offset, Parcel parcel) implements Message.Body, AutoCloseable {
  static final int KIND = 2;
  static final int HEADER_BYTES = Message.HEADER_BYTES + Long.BYTES;
  static final int MAX_BYTES = 256 * 1024;

  int size() {
    return parcel.bytes().readableBytes();
  }

  ByteBuffer bytes() {
    return parcel.bytes().nioBuffer().order(ByteOrder.LITTLE_ENDIAN);
  }

  @Override
  public void close() {
    parcel.close();
  }
}
