package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.PerStream;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.jspecify.annotations.Nullable;

/**
 * Holds a connection's unsent messages, and decides which stream sends next. The stream with the
 * highest priority goes first, but only a limited number of bytes may overtake a waiting message,
 * so that no stream starves.
 *
 * <p>Only the transport's thread may call {@link #nextStream} and {@link #take}.
 */
final class StreamScheduler {
  /** How many bytes of streams with a higher priority may overtake one message. */
  static final int MAX_OVERTAKING_BYTES = 256 * 1024;

  private static final class Outbox {
    final Queue<ByteBuf> messages = new ConcurrentLinkedQueue<>();

    /** How many bytes have overtaken the first message. */
    long overtakingBytes;
  }

  private final PerStream<Outbox> outboxes = new PerStream<>(stream -> new Outbox());

  /** Queues a message and takes ownership of the buffer. */
  void add(StreamId stream, ByteBuf message) {
    outboxes.get(stream).messages.add(message);
  }

  boolean hasMessages() {
    for (Outbox outbox : outboxes.all()) {
      if (!outbox.messages.isEmpty()) {
        return true;
      }
    }
    return false;
  }

  /** Returns the stream whose turn it is, or null if no message waits. */
  @Nullable StreamId nextStream() {
    StreamId next = null;
    for (StreamId stream : StreamId.ALL) {
      Outbox outbox = outboxes.get(stream);
      if (!outbox.messages.isEmpty()
          && (next == null || outbox.overtakingBytes >= MAX_OVERTAKING_BYTES)) {
        next = stream;
      }
    }
    return next;
  }

  /** Removes a stream's first message. Returns null if {@link #discard} has released it. */
  @Nullable ByteBuf take(StreamId stream) {
    ByteBuf message = outboxes.get(stream).messages.poll();
    outboxes.get(stream).overtakingBytes = 0;
    for (StreamId other : StreamId.ALL) {
      Outbox outbox = outboxes.get(other);
      if (message != null && other.code > stream.code && !outbox.messages.isEmpty()) {
        outbox.overtakingBytes += message.readableBytes();
      }
    }
    return message;
  }

  /** Releases every message. */
  void discard() {
    for (Outbox outbox : outboxes.all()) {
      for (ByteBuf next = outbox.messages.poll(); next != null; next = outbox.messages.poll()) {
        next.release();
      }
    }
  }
}
