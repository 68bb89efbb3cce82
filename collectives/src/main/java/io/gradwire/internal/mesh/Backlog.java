package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.function.Consumer;

/** The messages of a {@link Tether} that the peer has not acknowledged, kept so that a new connection can resend them. Both ends count messages, so no sequence number is sent. */
final class Backlog {
  private static final int LOW_BITS = 0xffff;

  private final Queue<ByteBuf> kept = new ArrayDeque<>();
  private long acknowledged;

  void add(ByteBuf message) {
    kept.add(message);
  }

  /** Acknowledges from the low 16 bits of the peer's count, which the peer sends long before they could wrap. */
  void acknowledgeLowBits(int bits) {
    acknowledge(acknowledged + ((bits - acknowledged) & LOW_BITS));
  }

  /** Releases messages, given how many the peer has received in total. */
  void acknowledge(long count) {
    if (count < acknowledged || count > acknowledged + kept.size()) {
      throw new MalformedException("acknowledged messages that were never sent");
    }
    for (; acknowledged < count; acknowledged++) {
      kept.remove().release();
    }
  }

  void forEach(Consumer<ByteBuf> action) {
    kept.forEach(action);
  }

  void discard() {
    kept.forEach(ByteBuf::release);
    kept.clear();
  }
}
