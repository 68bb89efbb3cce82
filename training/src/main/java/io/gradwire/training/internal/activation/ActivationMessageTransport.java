package io.gradwire.training.internal.activation;

import static java.util.Objects.requireNonNull;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.internal.group.PeerChannel;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.training.internal.activation.ActivationMessage.Kind;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Sends and receives the messages between the two ends of an activation channel, numbered in each
 * direction. A receive is posted only when its message is needed, so an idle channel has no
 * deadline running. Until then the peer's message queue holds what has arrived.
 */
final class ActivationMessageTransport {
  /** The most messages that an earlier channel to the same peer can have left unread. */
  private static final int MAX_STALE = 2 * ActivationEndpoint.MAX_PENDING;

  /** The maximum number of unfinished sends. */
  static final int MAX_QUEUED = 1024;

  private static final Logger LOG = LoggerFactory.getLogger(ActivationMessageTransport.class);
  private static final int MAX_POOLED = 32;

  private record Queued(
      ActivationMessage message, long reservedBytes, CompletableFuture<Void> sent) {}

  private final PeerChannel channel;
  private final String errorPrefix;
  private final Deque<Queued> queued = new ArrayDeque<>();
  private final Deque<ActivationMessage> pool = new ArrayDeque<>();
  private long queuedBytes;
  private CompletableFuture<Void> lastSend = CompletableFuture.completedFuture(null);
  private long sentCount;
  private long receivedCount;

  ActivationMessageTransport(PeerChannel channel, String errorPrefix) {
    this.channel = channel;
    this.errorPrefix = errorPrefix;
  }

  /** Starts the next message. {@link #send Send} it before beginning another. */
  ActivationMessage begin(Kind kind, long fieldBytes) {
    ActivationMessage message = pool.isEmpty() ? new ActivationMessage() : pool.removeLast();
    message.begin(kind, sentCount, fieldBytes);
    return message;
  }

  /**
   * Queues a message. Returns a copy of the send's future, so that cancelling it cannot free a
   * frame in use.
   */
  CompletableFuture<Void> send(ActivationMessage message) {
    long reservedBytes = message.frame.size();
    message.finish();
    boolean notice = message.kind().isNotice();
    CompletableFuture<Void> done =
        notice ? channel.sendNotice(message.frame) : channel.send(message.frame);
    if (!notice) {
      sentCount++;
      lastSend = done;
    }
    queued.add(new Queued(message, reservedBytes, done));
    queuedBytes += reservedBytes;
    return done.copy();
  }

  /**
   * Waits until fewer than {@code bytes} bytes and {@link #MAX_QUEUED} messages are queued. Returns
   * false if one message takes longer than {@code timeout} to be sent. Rethrows the failure of an
   * earlier send.
   */
  boolean awaitRoom(long bytes, Duration timeout) {
    while (!queued.isEmpty()
        && (queued.element().sent.isDone()
            || queuedBytes >= bytes
            || queued.size() >= MAX_QUEUED)) {
      Queued oldest = queued.element();
      if (!await(oldest.sent, timeout.toNanos())) {
        return false;
      }
      queuedBytes -= queued.remove().reservedBytes;
      recycle(oldest.message);
    }
    return true;
  }

  /** Waits for all messages but notices. Sends end in order, and each has its own deadline. */
  void awaitSent() {
    await(lastSend, Long.MAX_VALUE);
  }

  private boolean await(CompletableFuture<Void> send, long timeoutNs) {
    try {
      send.get(timeoutNs, TimeUnit.NANOSECONDS);
      return true;
    } catch (TimeoutException e) {
      return false;
    } catch (ExecutionException e) {
      throw (RuntimeException) requireNonNull(e.getCause()).fillInStackTrace();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new GroupLostException(
          errorPrefix + "the call was interrupted, so the channel has ended");
    }
  }

  /** Waits for the peer's hello, skipping the messages that an earlier channel left unread. */
  ActivationMessage receiveHello() {
    for (int skipped = 0; skipped <= MAX_STALE; skipped++) {
      ActivationMessage message = receiveRaw(false);
      if (message.kind() == Kind.HELLO) {
        return checkSequence(message);
      }
      recycle(message);
    }
    throw new MalformedMessageException("no hello message");
  }

  /**
   * Waits for the next message, which the caller recycles. Throws if the peer has closed its end.
   */
  ActivationMessage receive() {
    ActivationMessage message = checkSequence(receiveRaw(true));
    if (message.kind() == Kind.CLOSE) {
      String reason = message.getText();
      throw new GroupLostException(
          errorPrefix
              + (reason.isEmpty()
                  ? "that rank has closed its end; send and receive the same batches at both ends"
                  : "its end failed: " + reason));
    }
    return message;
  }

  private ActivationMessage receiveRaw(boolean notices) {
    ActivationMessage message = pool.isEmpty() ? new ActivationMessage() : pool.removeLast();
    channel.receive(message.frame, notices, ActivationMessage.MAX_BYTES);
    message.beginRead();
    return message;
  }

  private ActivationMessage checkSequence(ActivationMessage message) {
    if (message.sequence() != receivedCount) {
      throw new MalformedMessageException(
          String.format(
              Locale.ROOT, "message %d where %d was due", message.sequence(), receivedCount));
    }
    receivedCount += message.kind().isNotice() ? 0 : 1;
    return message;
  }

  void recycle(ActivationMessage message) {
    if (pool.size() < MAX_POOLED) {
      pool.add(message);
    }
  }

  /** Notifies the peer that this end is closing. The reason is empty unless this end has failed. */
  @SuppressWarnings("FutureReturnValueIgnored") // The future is kept in the queue.
  void sendClose(String reason) {
    try {
      send(begin(Kind.CLOSE, ActivationMessage.MAX_TEXT_BYTES + Integer.BYTES).putText(reason));
    } catch (GradwireException | IllegalStateException e) {
      LOG.debug("{}the peer cannot be told of its end", errorPrefix, e);
    }
  }

  /**
   * Waits for the queued messages as long as they make progress, since closing the communicator
   * would drop them.
   */
  void close(Duration timeout) {
    try {
      if (!awaitRoom(0, timeout)) {
        LOG.warn(
            "{}closing with {} messages that the peer has not taken", errorPrefix, queued.size());
      }
    } catch (GradwireException | IllegalStateException e) {
      LOG.debug("{}a send failed, as its future says", errorPrefix, e);
    } finally {
      queued.clear();
      pool.clear();
      channel.close();
    }
  }
}
