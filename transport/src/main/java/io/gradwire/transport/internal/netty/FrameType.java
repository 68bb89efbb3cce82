package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The frames that follow the preamble. Each starts with one little-endian word:
 *
 * <pre>
 * | type, 8 bits | length of the body, 24 bits | body |
 * </pre>
 */
enum FrameType {
  HELLO(1, 0, Hello.MAX_BYTES),
  MESSAGE(2, 0, Connection.MAX_MESSAGE_BYTES),
  /** Gives back this many bytes of the window. */
  CREDIT(3, Integer.BYTES),
  HEARTBEAT(4, 0),
  /** The sender's last frame. The receiver closes the socket. */
  BYE(5, 0),
  /**
   * In place of a HELLO, or as a last frame: the receiver's key, or its lack of one, is not
   * allowed.
   */
  REFUSAL(6, 0),
  /** In place of a HELLO, both ways: the token of the connection that this socket is to widen. */
  STRIPE(7, Long.BYTES),
  PIECE(8, Piece.HEADER_BYTES, Piece.HEADER_BYTES + Piece.MAX_BYTES),
  /** How many messages have been sent, on all sockets. */
  COUNT(9, Integer.BYTES),
  PING(10, 0),
  PONG(11, 0),
  /** Asks the dialler for this many stripes in all. */
  WIDEN(12, Integer.BYTES);

  private static final List<FrameType> BY_CODE = List.of(values());

  private final int code;
  private final int minLength;
  private final int maxLength;

  FrameType(int code, int length) {
    this(code, length, length);
  }

  FrameType(int code, int minLength, int maxLength) {
    this.code = code;
    this.minLength = minLength;
    this.maxLength = maxLength;
  }

  int header(int length) {
    return code | (length << Byte.SIZE);
  }

  boolean fits(int length) {
    return length >= minLength && length <= maxLength;
  }

  /** Whether it can be the first frame of a socket. */
  boolean opens() {
    return this == HELLO || this == REFUSAL || this == STRIPE;
  }

  static @Nullable FrameType of(int header) {
    int code = header & 0xff;
    return code >= 1 && code <= BY_CODE.size() ? BY_CODE.get(code - 1) : null;
  }
}
