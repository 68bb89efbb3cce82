package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;

/**
 * The format of the fragments into which messages are split on a connection with stripes. The frame
 * of a full fragment exactly fills one TLS record. Each stream numbers its messages from 0.
 *
 * <pre>
 * | message number u32 | fragment index u8 | message length u24 | bytes |
 * </pre>
 */
final class FragmentHeader {
  static final int HEADER_BYTES = 8;
  static final int MAX_PAYLOAD_BYTES = 16_384 - Connection.FRAMING_BYTES - HEADER_BYTES;

  private FragmentHeader() {}

  static int fragmentCount(int messageBytes) {
    return Math.max(1, (messageBytes + MAX_PAYLOAD_BYTES - 1) / MAX_PAYLOAD_BYTES);
  }

  static int payloadLength(int messageBytes, int index) {
    return Math.min(MAX_PAYLOAD_BYTES, messageBytes - index * MAX_PAYLOAD_BYTES);
  }

  /** Writes the frame header and the fragment header. */
  static ByteBuf write(ByteBuf out, StreamId stream, int number, int index, int messageBytes) {
    return out.writeIntLE(
            SocketFrameType.FRAGMENT.header(
                stream, HEADER_BYTES + payloadLength(messageBytes, index)))
        .writeIntLE(number)
        .writeByte(index)
        .writeMediumLE(messageBytes);
  }
}
