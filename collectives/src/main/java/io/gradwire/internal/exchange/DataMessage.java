package io.gradwire.internal.exchange;

import io.gradwire.transport.internal.InboundMessage;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * The body of a received DATA message. Each {@link RoundExchange} defines what phase and offset
 * mean. Close it to free its buffer and its part of the sender's window.
 */
record DataMessage(int phase, long offset, InboundMessage inbound)
    implements RoundMessage.Body, AutoCloseable {
  static final int KIND = 2;
  static final int HEADER_BYTES = RoundMessage.HEADER_BYTES + Long.BYTES;
  static final int MAX_BYTES = 256 * 1024;

  int size() {
    return inbound.bytes().readableBytes();
  }

  ByteBuffer bytes() {
    return inbound.bytes().nioBuffer().order(ByteOrder.LITTLE_ENDIAN);
  }

  @Override
  public void close() {
    inbound.close();
  }
}
