package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;

/**
 * The back-pressure of one connection, both ways.
 *
 * <p>A receiver that simply stopped reading would miss heartbeats and the end of the stream. So it
 * always reads, and the sender keeps to a window that the receiver refills as it consumes.
 */
final class Windows {
  /** What may wait for the socket. More would only delay heartbeats and credits. */
  private static final int MAX_QUEUED_BYTES = 1 << 20;

  /** What a message costs besides its bytes, so that empty ones are limited too. */
  private static final int MESSAGE_COST = 256;

  private static final int OVERDRAFT = 4 * Connection.MAX_MESSAGE_BYTES;

  private final int windowBytes;
  private final AtomicLong credit = new AtomicLong();
  private final AtomicLong queued = new AtomicLong();
  private final AtomicBoolean senderWaits = new AtomicBoolean();
  private final AtomicInteger consumed = new AtomicInteger();
  private long received;

  Windows(int windowBytes) {
    this.windowBytes = windowBytes;
  }

  /** What the peer may send before any of it is consumed. */
  int windowBytes() {
    return windowBytes;
  }

  boolean isWritable() {
    if (hasRoom(MAX_QUEUED_BYTES)) {
      return true;
    }
    senderWaits.set(true);
    // Room may have come before the flag was up, and then nobody would tell the sender.
    return hasRoom(MAX_QUEUED_BYTES);
  }

  /** Whether a waiting sender should be woken now. It says yes once for each wait. */
  boolean shouldWakeSender() {
    return hasRoom(MAX_QUEUED_BYTES / 2) && senderWaits.compareAndSet(true, false);
  }

  private boolean hasRoom(int queueLimit) {
    return credit.get() > 0 && queued.get() < queueLimit;
  }

  void spend(int messageBytes) {
    credit.addAndGet(-messageBytes - MESSAGE_COST);
  }

  void grant(long bytes) {
    credit.addAndGet(bytes);
  }

  /** Counts bytes that start, or with a minus stop, waiting for the socket. */
  void queue(int bytes) {
    queued.addAndGet(bytes);
  }

  /** Counts an incoming message, and returns whether the peer was allowed to send it. */
  boolean admit(int messageBytes) {
    received += messageBytes + MESSAGE_COST;
    return received <= maxUnconsumed();
  }

  long maxUnconsumed() {
    return (long) windowBytes + OVERDRAFT;
  }

  /** Counts a consumed message, and returns whether that has just made a credit worth sending. */
  boolean consume(int messageBytes) {
    int before = consumed.getAndAdd(messageBytes + MESSAGE_COST);
    return before < windowBytes / 4 && before + messageBytes + MESSAGE_COST >= windowBytes / 4;
  }

  int takeCredit() {
    int bytes = consumed.getAndSet(0);
    received -= bytes;
    return bytes;
  }
}
