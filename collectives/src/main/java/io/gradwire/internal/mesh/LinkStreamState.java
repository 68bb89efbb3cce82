package io.gradwire.internal.mesh;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.Queue;

/**
 * The state of one stream of a {@link ReliableLink} that outlasts a connection: the messages to
 * resend, the count of those received, and whether the stream is paused.
 *
 * <p>Each connection starts with a full flow-control window. So an end that still holds messages
 * from an earlier connection pauses the peer's stream until it has consumed them all. Otherwise
 * every redial would add a window to its memory.
 */
final class LinkStreamState {
  private static final int LOW_BITS = 0xffff;
  private static final int ACK_AFTER_MESSAGES = 64;
  private static final int ACK_AFTER_BYTES = 1 << 20;

  /**
   * The messages to resend on a new connection. Both ends count messages, so no sequence number is
   * sent.
   */
  final Queue<ByteBuf> unacknowledged = new ArrayDeque<>();

  private long acknowledged;
  private long receivedCount;
  private int messagesSinceAck;
  private int bytesSinceAck;
  private int unconsumedMessages;
  private boolean pausesPeer;
  private boolean pausedByPeer;

  /** Counts a received message, and returns whether an acknowledgement is due. */
  boolean onReceived(int bytes) {
    receivedCount++;
    unconsumedMessages++;
    bytesSinceAck += bytes;
    return ++messagesSinceAck >= ACK_AFTER_MESSAGES || bytesSinceAck >= ACK_AFTER_BYTES;
  }

  /** Returns the number of received messages, for an outgoing message that acknowledges them. */
  long takeAcknowledgement() {
    messagesSinceAck = 0;
    bytesSinceAck = 0;
    return receivedCount;
  }

  /** Counts a consumed message, and returns whether the peer must be told to continue. */
  boolean onConsumed() {
    boolean unpauses = --unconsumedMessages == 0 && pausesPeer;
    pausesPeer &= !unpauses;
    return unpauses;
  }

  boolean isPausedByPeer() {
    return pausedByPeer;
  }

  void onUnpaused() {
    pausedByPeer = false;
  }

  /** Writes this stream's part of a RESUME message. */
  void writeResume(ByteBuf out) {
    pausesPeer = unconsumedMessages > 0;
    out.writeLongLE(takeAcknowledgement()).writeBoolean(pausesPeer);
  }

  /** Reads this stream's part of the peer's RESUME message. */
  void readResume(WireReader in) {
    acknowledge(in.readLong());
    pausedByPeer = in.readBoolean();
  }

  /**
   * Acknowledges from the low 16 bits of the peer's count, which the peer sends long before they
   * could wrap.
   */
  void acknowledgeLowBits(int bits) {
    acknowledge(acknowledged + ((bits - acknowledged) & LOW_BITS));
  }

  /** Releases messages, given how many the peer has received in total. */
  private void acknowledge(long count) {
    if (count < acknowledged || count > acknowledged + unacknowledged.size()) {
      throw new MalformedMessageException("acknowledged messages that were never sent");
    }
    for (; acknowledged < count; acknowledged++) {
      unacknowledged.remove().release();
    }
  }

  void discard() {
    unacknowledged.forEach(ByteBuf::release);
    unacknowledged.clear();
  }
}
