package io.gradwire.training.internal.activation;

import static java.util.Objects.requireNonNull;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.internal.group.Hotline;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Sends and receives the messages between the two ends of an activation channel, numbered in each direction. A receive is posted only when its message is needed, so an idle channel has no deadline running. Until then the peer's message queue holds what has arrived. */
final class Correspondence {
  /** The maximum number of unfinished sends. */
  static final int MAX_QUEUED = 1024;

  private static final Logger LOG = LoggerFactory.getLogger(Correspondence.class);
  private static final int MAX_SPARE = 32;

  private record Queued(Message message, long room, CompletableFuture<Void> sent) {}

  private final Hotline line;
  private final String heading;
  private final Deque<Queued> queued = new ArrayDeque<>();
  private final Deque<Message> spare = new ArrayDeque<>();
  private long queuedBytes;
  private long sent;
  private long received;

  Correspondence(Hotline line, String heading) {
    this.line = line;
    this.heading = heading;
  }

  /** Starts the next message. {@link #send Send} it before beginning another. */
  Message begin(Message.Kind kind, long fieldBytes) {
    Message message = spare.isEmpty() ? new Message() : spare.removeLast();
    message.begin(kind, sent, fieldBytes);
    return message;
  }

  /** Queues a message. Returns a copy of the send's future, so that cancelling it cannot free a frame in use. */
  CompletableFuture<Void> send(Message message) {
    long room = message.frame.size();
    message.finish();
    boolean notice = message.kind().isNotice();
    CompletableFuture<Void> done =
        notice ? line.sendNotice(message.frame) : line.send(message.frame);
    sent += notice ? 0 : 1;
    queued.add(new Queued(message, room, done));
    queuedBytes += room;
    return done.copy();
  }

  /** Waits until fewer than {@code bytes} bytes and {@link #MAX_QUEUED} messages are queued. Returns false if one message takes longer than {@code timeout} to be sent. Rethrows the failure of an earlier send. */
  boolean awaitRoom(long bytes, Duration patience) {
    while (!queued.isEmpty()
        && (queued.element().sent.isDone()
            || queuedBytes >= bytes
            || queued.size() >= MAX_QUEUED)) {
      Queued oldest = queued.element();
      try {
        if (!oldest.sent.isDone()) {
          oldest.sent.get(patience.toNanos(), TimeUnit.NANOSECONDS);
        }
        oldest.sent.join();
      } catch (TimeoutException e) {
        return false;
      } catch (ExecutionException | CompletionException e) {
        throw (RuntimeException) requireNonNull(e.getCause()).fillInStackTrace();
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new GroupLostException(
            heading + "the call was interrupted, so the channel has ended");
      }
      queuedBytes -= queued.remove().room;
      recycle(oldest.message);
    }
    return true;
  }

  /** Waits for the peer's hello, skipping at most {@code maxStale} messages that an earlier channel left unread. */
  Message receiveHello(int mostLeft) {
    for (int left = 0; left <= mostLeft; left++) {
      Message message = take(false);
      if (message.kind() == Message.Kind.HELLO) {
        return numbered(message);
      }
      recycle(message);
    }
    throw new Message.Malformed("no hello message");
  }

  /**
   * Waits for the next message, which the caller recycles. Throws if the peer has closed its end.
   */
  Message receive() {
    Message message = numbered(take(true));
    if (message.kind() == Message.Kind.FAREWELL) {
      String reason = message.getText();
      throw new GroupLostException(
          heading
              + (reason.isEmpty()
                  ? "that rank has closed its end; send and receive the same batches at both ends"
                  : "its end failed: " + reason));
    }
    return message;
  }

  private Message take(boolean notices) {
    Message message = spare.isEmpty() ? new Message() : spare.removeLast();
    line.receive(message.frame, notices, Message.MAX_BYTES);
    message.open();
    return message;
  }

  private Message numbered(Message message) {
    if (message.sequence() != received) {
      throw new Message.Malformed(
          String.format(Locale.ROOT, "message %d where %d was due", message.sequence(), received));
    }
    received += message.kind().isNotice() ? 0 : 1;
    return message;
  }

  void recycle(Message message) {
    if (spare.size() < MAX_SPARE) {
      spare.add(message);
    }
  }

  /** Notifies the peer that this end is closing. The reason is empty unless this end has failed. */
  @SuppressWarnings("FutureReturnValueIgnored") // The future is kept in the queue.
  void sayFarewell(String reason) {
    try {
      send(begin(Message.Kind.FAREWELL, Message.MAX_TEXT_BYTES + Integer.BYTES).putText(reason));
    } catch (GradwireException | IllegalStateException e) {
      LOG.debug("{}the peer cannot be told of its end", heading, e);
    }
  }

  /** Waits for the queued messages as long as they make progress, since closing the communicator would drop them. */
  void close(Duration patience) {
    try {
      if (!awaitRoom(0, patience)) {
        LOG.warn("{}closing with {} messages that the peer has not taken", heading, queued.size());
      }
    } catch (GradwireException | IllegalStateException e) {
      LOG.debug("{}a send failed, as its future says", heading, e);
    } finally {
      queued.clear();
      spare.clear();
      line.close();
    }
  }
}
