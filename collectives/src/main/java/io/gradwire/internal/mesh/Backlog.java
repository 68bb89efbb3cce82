package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.function.Consumer;

/**
 * The messages that a peer has not acknowledged, kept so that a new connection can repeat them.
 * Messages are numbered by counting, so a number costs no bytes.
 */
final class Backlog {
  private static final int LOW_BITS = 0xffff;

  private final Queue<ByteBuf> kept = new ArrayDeque<>();
  private long acknowledged;

  void add(ByteBuf message) {
    kept.add(message);
  }

  /** Takes the low 16 bits of the peer's count, which it sends long before they could wrap. */
  void acknowledgeLowBits(int bits) {
    acknowledge(acknowledged + ((bits - acknowledged) & LOW_BITS));
  }

  /** The peer has had this many messages in all. */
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
