package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.MalformedMessageException;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.function.Consumer;

/**
 * The messages of a {@link LinkStream} that the peer has not acknowledged, kept so that a new
 * connection can resend them. Both ends count messages, so no sequence number is sent.
 */
final class RetransmitBuffer {
  private static final int LOW_BITS = 0xffff;

  private final Queue<ByteBuf> unacknowledged = new ArrayDeque<>();
  private long acknowledged;

  void add(ByteBuf message) {
    unacknowledged.add(message);
  }

  /**
   * Acknowledges from the low 16 bits of the peer's count, which the peer sends long before they
   * could wrap.
   */
  void acknowledgeLowBits(int bits) {
    acknowledge(acknowledged + ((bits - acknowledged) & LOW_BITS));
  }

  /** Releases messages, given how many the peer has received in total. */
  void acknowledge(long count) {
    if (count < acknowledged || count > acknowledged + unacknowledged.size()) {
      throw new MalformedMessageException("acknowledged messages that were never sent");
    }
    for (; acknowledged < count; acknowledged++) {
      unacknowledged.remove().release();
    }
  }

  void forEach(Consumer<ByteBuf> action) {
    unacknowledged.forEach(action);
  }

  void discard() {
    unacknowledged.forEach(ByteBuf::release);
    unacknowledged.clear();
  }
}
