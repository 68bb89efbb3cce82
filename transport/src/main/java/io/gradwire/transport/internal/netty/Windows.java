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
  /** What may wait for the sockets at any rate. */
  private static final int MAX_QUEUED_BYTES = 1 << 20;

  /** What a message costs besides its bytes, so that empty ones are limited too. */
  private static final int MESSAGE_COST = 256;

  private static final int OVERDRAFT = 4 * Connection.MAX_MESSAGE_BYTES;

  /** The most that is consumed before the peer hears of it. */
  private static final int MAX_CREDIT_STEP = 512 * 1024;

  /** What is used of the peer's window on a short path. */
  private static final int NARROW_BYTES = 2 << 20;

  private final int windowBytes;
  private final int peerWindowBytes;
  private final AtomicLong credit = new AtomicLong();
  private final AtomicLong queued = new AtomicLong();
  private final AtomicBoolean senderWaits = new AtomicBoolean();
  private final AtomicInteger consumed = new AtomicInteger();
  private volatile int queueLimit = MAX_QUEUED_BYTES;
  private long received;

  Windows(int windowBytes, int peerWindowBytes) {
    this.windowBytes = windowBytes;
    this.peerWindowBytes = peerWindowBytes;
    grant(peerWindowBytes);
  }

  /**
   * Gives up most of the peer's window for good; call it once. On a short path a sender that runs
   * far ahead gains nothing, and its bytes leave the processors' caches before they are used.
   */
  void narrow() {
    credit.addAndGet(Math.min(0, NARROW_BYTES - peerWindowBytes));
  }

  /** Sets what may wait for the sockets. More would only delay what is sent next. */
  void limitQueue(int bytes) {
    queueLimit = Math.min(MAX_QUEUED_BYTES, bytes);
  }

  boolean isWritable() {
    if (hasRoom(queueLimit)) {
      return true;
    }
    senderWaits.set(true);
    // Room may have come before the flag was up, and then nobody would tell the sender.
    return hasRoom(queueLimit);
  }

  /** Whether a waiting sender should be woken now. It says yes once for each wait. */
  boolean shouldWakeSender() {
    return hasRoom(queueLimit / 2) && senderWaits.compareAndSet(true, false);
  }

  private boolean hasRoom(int limit) {
    return credit.get() > 0 && queued.get() < limit;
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
    int step = Math.min(MAX_CREDIT_STEP, windowBytes / 4);
    return before < step && before + messageBytes + MESSAGE_COST >= step;
  }

  int takeCredit() {
    int bytes = consumed.getAndSet(0);
    received -= bytes;
    return bytes;
  }
}
