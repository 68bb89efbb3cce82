package io.gradwire.internal.exchange;

import io.netty.buffer.ByteBuf;

/**
 * Sends the protocol's messages to the members of a view. Messages to one member arrive in order.
 */
public interface MemberMessageSender {
  ByteBuf allocate(int bytes);

  /** Whether flow control allows data to be sent now. Control messages may always be sent. */
  boolean isWritable(int member);

  /** Takes ownership of a message. It may not be sent until {@link #flush}. */
  void send(int member, ByteBuf message);

  void flush();
}
