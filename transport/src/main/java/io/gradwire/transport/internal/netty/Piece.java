package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;

/**
 * The format of the fragments into which messages are split on a connection with stripes. The frame
 * of a full fragment exactly fills one TLS record.
 *
 * <pre>
 * | message number u32 | fragment index u8 | message length u24 | bytes |
 * </pre>
 */
final class Piece {
  static final int HEADER_BYTES = 8;
  static final int MAX_BYTES = 16_384 - Connection.FRAMING_BYTES - HEADER_BYTES;

  private Piece() {}

  static int count(int messageBytes) {
    return Math.max(1, (messageBytes + MAX_BYTES - 1) / MAX_BYTES);
  }

  static int length(int messageBytes, int index) {
    return Math.min(MAX_BYTES, messageBytes - index * MAX_BYTES);
  }

  /** Writes the frame header and the fragment header. */
  static ByteBuf head(ByteBuf out, int number, int index, int messageBytes) {
    return out.writeIntLE(FrameType.PIECE.header(HEADER_BYTES + length(messageBytes, index)))
        .writeIntLE(number)
        .writeByte(index)
        .writeMediumLE(messageBytes);
  }
}
