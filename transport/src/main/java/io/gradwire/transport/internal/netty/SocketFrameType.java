package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.StreamId;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The types of the transport's frames, which follow the preamble. Each frame starts with one
 * little-endian 32-bit header:
 *
 * <pre>
 * | type, 6 bits | stream, 2 bits | length of the body, 24 bits | body |
 * </pre>
 *
 * Only MESSAGE, FRAGMENT, CREDIT and MESSAGE_COUNT belong to a stream. The others name stream 0.
 */
enum SocketFrameType {
  HELLO(1, 0, Hello.MAX_BYTES),
  MESSAGE(2, 0, Connection.MAX_MESSAGE_BYTES),
  /** Returns this many bytes to the stream's flow-control window. */
  CREDIT(3, Integer.BYTES),
  HEARTBEAT(4, 0),
  /** The sender's last frame. The receiver closes the socket. */
  BYE(5, 0),
  /**
   * Sent in place of a HELLO, or as a last frame: the receiver's key is not allowed, or it needs
   * one.
   */
  REFUSAL(6, 0),
  /**
   * Sent by both sides in place of a HELLO: the token of the connection to which this socket is
   * added as a stripe.
   */
  STRIPE(7, Long.BYTES),
  FRAGMENT(
      8,
      FragmentHeader.HEADER_BYTES,
      FragmentHeader.HEADER_BYTES + FragmentHeader.MAX_PAYLOAD_BYTES),
  /** The number of messages sent so far on the stream, on all sockets of the connection. */
  MESSAGE_COUNT(9, Integer.BYTES),
  PING(10, 0),
  PONG(11, 0),
  /** Asks the dialling side to open stripes until there are this many. */
  ADD_STRIPES(12, Integer.BYTES);

  private static final List<SocketFrameType> BY_CODE = List.of(values());
  private static final int TYPE_BITS = 6;

  private final int code;
  private final int minLength;
  private final int maxLength;

  SocketFrameType(int code, int length) {
    this(code, length, length);
  }

  SocketFrameType(int code, int minLength, int maxLength) {
    this.code = code;
    this.minLength = minLength;
    this.maxLength = maxLength;
  }

  int header(int length) {
    return header(StreamId.MAIN, length);
  }

  int header(StreamId stream, int length) {
    return code | (stream.code << TYPE_BITS) | (length << Byte.SIZE);
  }

  boolean isValidLength(int length) {
    return length >= minLength && length <= maxLength;
  }

  /** Returns whether the body holds bytes of a message. */
  boolean isData() {
    return this == MESSAGE || this == FRAGMENT;
  }

  /** Returns whether this type can be the first frame on a socket. */
  boolean isHandshake() {
    return this == HELLO || this == REFUSAL || this == STRIPE;
  }

  static @Nullable SocketFrameType of(int header) {
    int code = header & ((1 << TYPE_BITS) - 1);
    return code >= 1 && code <= BY_CODE.size() ? BY_CODE.get(code - 1) : null;
  }

  static @Nullable StreamId streamOf(int header) {
    int code = (header & 0xff) >>> TYPE_BITS;
    return code < StreamId.ALL.size() ? StreamId.ALL.get(code) : null;
  }
}
