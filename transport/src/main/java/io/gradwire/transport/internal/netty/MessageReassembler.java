package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;
import java.net.ProtocolException;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.IntFunction;

/**
 * Reassembles one stream's messages from the fragments that arrive on any socket, and delivers them
 * in order. The flow-control window bounds its memory. Message numbers wrap around, so they are
 * compared by subtraction.
 */
final class MessageReassembler {
  private static final class PartialMessage {
    final ByteBuf bytes;
    final int length;

    /** One bit per missing fragment, so that no byte is written twice or delivered unwritten. */
    int missingFragments;

    PartialMessage(ByteBuf bytes, int length) {
      this.bytes = bytes;
      this.length = length;
      missingFragments = (1 << FragmentHeader.fragmentCount(length)) - 1;
    }
  }

  private final FlowControl flowControl;
  private final IntFunction<ByteBuf> allocator;
  private final Consumer<ByteBuf> receiver;
  private final Map<Integer, PartialMessage> partials = new HashMap<>();
  private int nextNumber;
  private int sentCount;

  MessageReassembler(
      FlowControl flowControl, IntFunction<ByteBuf> allocator, Consumer<ByteBuf> receiver) {
    this.flowControl = flowControl;
    this.allocator = allocator;
    this.receiver = receiver;
  }

  void admit(int length) throws ProtocolException {
    if (!flowControl.admit(length)) {
      throw new ProtocolException("sent more than its window allows");
    }
  }

  /**
   * Takes ownership of an unfragmented message. The peer sends all of these before its first
   * fragment.
   */
  void addMessage(ByteBuf message) {
    deliver(message);
    deliverReady();
  }

  void addFragment(ByteBuf body) throws ProtocolException {
    int number = body.readIntLE();
    int index = body.readUnsignedByte();
    int length = body.readUnsignedMediumLE();
    if (number - nextNumber < 0
        || length > Connection.MAX_MESSAGE_BYTES
        || index >= FragmentHeader.fragmentCount(length)
        || body.readableBytes() != FragmentHeader.payloadLength(length, index)) {
      throw invalidFragment();
    }
    PartialMessage partial = partials.get(number);
    if (partial == null) {
      admit(length);
      partial = new PartialMessage(allocator.apply(length), length);
      partials.put(number, partial);
      raiseSentCount(number + 1);
    }
    if (partial.length != length || (partial.missingFragments & 1 << index) == 0) {
      throw invalidFragment();
    }
    partial.bytes.setBytes(index * FragmentHeader.MAX_PAYLOAD_BYTES, body, body.readableBytes());
    partial.missingFragments &= ~(1 << index);
    deliverReady();
  }

  private static ProtocolException invalidFragment() {
    return new ProtocolException("sent a fragment that fits no message");
  }

  private void deliverReady() {
    for (PartialMessage ready = partials.get(nextNumber);
        ready != null && ready.missingFragments == 0;
        ready = partials.get(nextNumber)) {
      partials.remove(nextNumber);
      deliver(ready.bytes.writerIndex(ready.length));
    }
  }

  private void deliver(ByteBuf message) {
    raiseSentCount(++nextNumber);
    receiver.accept(message);
  }

  /** Records that the peer has sent at least this many messages. */
  void raiseSentCount(int count) {
    sentCount = count - sentCount > 0 ? count : sentCount;
  }

  /** Returns how many messages the peer is known to have sent. */
  int sentCount() {
    return sentCount;
  }

  int deliveredCount() {
    return nextNumber;
  }

  /** Returns whether a message is known to be in transit. */
  boolean hasOutstanding() {
    return sentCount != nextNumber;
  }

  void discard() {
    partials.values().forEach(partial -> partial.bytes.release());
    partials.clear();
  }
}
