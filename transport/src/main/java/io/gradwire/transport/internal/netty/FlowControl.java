package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Credit-based flow control for both directions of one stream.
 *
 * <p>A receiver that simply stopped reading would miss heartbeats and the end of the stream. So it
 * always reads, and the sender stays within a window that the receiver refills as it consumes
 * messages.
 */
final class FlowControl {
  /** The upper limit on queued bytes, whatever the link's rate. */
  private static final int MAX_QUEUED_BYTES = 1 << 20;

  /** Charged per message in addition to its bytes, so that empty messages are limited too. */
  private static final int MESSAGE_OVERHEAD_BYTES = 256;

  private static final int MAX_OVERRUN_BYTES = 4 * Connection.MAX_MESSAGE_BYTES;

  /** The most bytes that are consumed before credit is returned to the peer. */
  private static final int MAX_CREDIT_STEP = 512 * 1024;

  /** How much of the peer's window is used on a low-latency path. */
  private static final int REDUCED_WINDOW_BYTES = 2 << 20;

  private final int windowBytes;
  private final int peerWindowBytes;
  private final AtomicLong credit = new AtomicLong();
  private final AtomicLong queued = new AtomicLong();
  private final AtomicBoolean senderWaiting = new AtomicBoolean();
  private final AtomicInteger consumed = new AtomicInteger();
  private volatile int queueLimit = MAX_QUEUED_BYTES;
  private long received;

  FlowControl(int windowBytes, int peerWindowBytes) {
    this.windowBytes = windowBytes;
    this.peerWindowBytes = peerWindowBytes;
    grantCredit(peerWindowBytes);
  }

  /**
   * Permanently reduces the usable part of the peer's window; call it at most once. On a
   * low-latency path a sender gains nothing by running far ahead, and its bytes leave the CPU
   * caches before they are used.
   */
  void shrinkWindow() {
    credit.addAndGet(Math.min(0, REDUCED_WINDOW_BYTES - peerWindowBytes));
  }

  /**
   * Sets how many bytes may wait for the sockets. A longer queue would only delay later messages.
   */
  void limitQueue(int bytes) {
    queueLimit = Math.min(MAX_QUEUED_BYTES, bytes);
  }

  boolean isWritable() {
    if (hasRoom(queueLimit)) {
      return true;
    }
    senderWaiting.set(true);
    // Check again: room may have appeared before the flag was set, without waking the sender.
    return hasRoom(queueLimit);
  }

  /** Returns whether a waiting sender should be woken now. Returns true only once per wait. */
  boolean shouldWakeSender() {
    return hasRoom(queueLimit / 2) && senderWaiting.compareAndSet(true, false);
  }

  private boolean hasRoom(int limit) {
    return credit.get() > 0 && queued.get() < limit;
  }

  void spendCredit(int messageBytes) {
    credit.addAndGet(-messageBytes - MESSAGE_OVERHEAD_BYTES);
  }

  void grantCredit(long bytes) {
    credit.addAndGet(bytes);
  }

  /** Adjusts the count of bytes that wait for the socket; negative when they stop waiting. */
  void addQueued(int bytes) {
    queued.addAndGet(bytes);
  }

  /** Counts an incoming message, and returns whether the peer was allowed to send it. */
  boolean admit(int messageBytes) {
    received += messageBytes + MESSAGE_OVERHEAD_BYTES;
    return received <= maxUnconsumed();
  }

  long maxUnconsumed() {
    return (long) windowBytes + MAX_OVERRUN_BYTES;
  }

  /** Counts a consumed message, and returns whether enough credit has just accumulated to send. */
  boolean consume(int messageBytes) {
    int before = consumed.getAndAdd(messageBytes + MESSAGE_OVERHEAD_BYTES);
    int step = Math.min(MAX_CREDIT_STEP, windowBytes / 4);
    return before < step && before + messageBytes + MESSAGE_OVERHEAD_BYTES >= step;
  }

  int takeCredit() {
    int bytes = consumed.getAndSet(0);
    received -= bytes;
    return bytes;
  }
}
