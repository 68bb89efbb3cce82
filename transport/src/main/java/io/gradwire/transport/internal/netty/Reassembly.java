package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;
import java.net.ProtocolException;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.IntFunction;

/** Reassembles a connection's messages from the fragments that arrive on any of its sockets, and delivers them in order. The flow-control window bounds its memory. Message numbers wrap around, so they are compared by subtraction. */
final class Reassembly {
  private static final class Partial {
    final ByteBuf bytes;
    final int length;

    /** One bit per missing fragment, so that no byte is written twice or delivered unwritten. */
    int missing;

    Partial(ByteBuf bytes, int length) {
      this.bytes = bytes;
      this.length = length;
      missing = (1 << Piece.count(length)) - 1;
    }
  }

  private final Windows windows;
  private final IntFunction<ByteBuf> allocator;
  private final Consumer<ByteBuf> receiver;
  private final Map<Integer, Partial> partials = new HashMap<>();
  private int next;
  private int promised;

  Reassembly(Windows windows, IntFunction<ByteBuf> allocator, Consumer<ByteBuf> receiver) {
    this.windows = windows;
    this.allocator = allocator;
    this.receiver = receiver;
  }

  void admit(int length) throws ProtocolException {
    if (!windows.admit(length)) {
      throw new ProtocolException("sent more than its window allows");
    }
  }

  /** Takes ownership of an unfragmented message. The peer sends all of these before its first fragment. */
  void whole(ByteBuf message) {
    deliver(message);
    deliverReady();
  }

  void piece(ByteBuf body) throws ProtocolException {
    int number = body.readIntLE();
    int index = body.readUnsignedByte();
    int length = body.readUnsignedMediumLE();
    if (number - next < 0
        || length > Connection.MAX_MESSAGE_BYTES
        || index >= Piece.count(length)
        || body.readableBytes() != Piece.length(length, index)) {
      throw misfit();
    }
    Partial partial = partials.get(number);
    if (partial == null) {
      admit(length);
      partial = new Partial(allocator.apply(length), length);
      partials.put(number, partial);
    }
    if (partial.length != length || (partial.missing & 1 << index) == 0) {
      throw misfit();
    }
    partial.bytes.setBytes(index * Piece.MAX_BYTES, body, body.readableBytes());
    partial.missing &= ~(1 << index);
    deliverReady();
  }

  private static ProtocolException misfit() {
    return new ProtocolException("sent a fragment that fits no message");
  }

  private void deliverReady() {
    for (Partial ready = partials.get(next);
        ready != null && ready.missing == 0;
        ready = partials.get(next)) {
      partials.remove(next);
      deliver(ready.bytes.writerIndex(ready.length));
    }
  }

  private void deliver(ByteBuf message) {
    if (promised == next++) {
      promised = next;
    }
    receiver.accept(message);
  }

  /** Records the number of messages that the peer reports having sent. */
  void expect(int count) {
    promised = count - promised > 0 ? count : promised;
  }

  /** Returns whether a message is known to be in transit. */
  boolean isOwed() {
    return promised != next || !partials.isEmpty();
  }

  void discard() {
    partials.values().forEach(partial -> partial.bytes.release());
    partials.clear();
  }
}
