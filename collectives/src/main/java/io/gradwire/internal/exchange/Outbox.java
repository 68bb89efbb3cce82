package io.gradwire.internal.exchange;

import io.netty.buffer.ByteBuf;

/** Where the protocol puts its messages. Those to one member arrive in order. */
public interface Outbox {
  ByteBuf allocate(int bytes);

  /** Whether data may be sent now. Control messages may always be. */
  boolean isWritable(int member);

  /** Whether a tensor for that member alone, outside any round, has yet to go. */
  default boolean isSendingTo(int member) {
    return false;
  }

  /** Takes over a message. It may wait for {@link #flush}. */
  void send(int member, ByteBuf message);

  void flush();
}
