package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import org.jspecify.annotations.Nullable;

/**
 * The frames that follow the preamble. Each starts with one little-endian word:
 *
 * <pre>
 * | type, 8 bits | length of the body, 24 bits | body |
 * </pre>
 */
enum FrameType {
  HELLO(1, Hello.MAX_BYTES),
  MESSAGE(2, Connection.MAX_MESSAGE_BYTES),
  /** Gives back this many bytes of the window, as a u32. */
  CREDIT(3, Integer.BYTES),
  HEARTBEAT(4, 0),
  /** The sender's last frame. The receiver closes the socket. */
  BYE(5, 0);

  final int code;
  final int maxLength;

  FrameType(int code, int maxLength) {
    this.code = code;
    this.maxLength = maxLength;
  }

  int header(int length) {
    return code | (length << Byte.SIZE);
  }

  static @Nullable FrameType of(int header) {
    return switch (header & 0xff) {
      case 1 -> HELLO;
      case 2 -> MESSAGE;
      case 3 -> CREDIT;
      case 4 -> HEARTBEAT;
      case 5 -> BYE;
      default -> null;
    };
  }
}
