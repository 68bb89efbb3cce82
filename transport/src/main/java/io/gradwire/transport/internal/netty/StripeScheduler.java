package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.function.IntConsumer;
import java.util.function.IntFunction;

/**
 * Distributes the fragments of large messages round-robin over the stripes that have room. Each
 * stripe buffers little, so one that has just lost a packet gets fewer fragments, and all finish
 * together.
 */
final class StripeScheduler {
  private record QueuedMessage(StreamId stream, int number, ByteBuf bytes, int length) {}

  private final List<SocketReader> stripes;
  private final IntFunction<ByteBuf> allocator;
  private final IntConsumer onDequeued;
  private final IntConsumer onWritten;
  private final Queue<QueuedMessage> queue = new ArrayDeque<>();
  private long queuedBytes;
  private int fragmentIndex;
  private int stripeIndex;
  private int maxPendingBytes = FragmentHeader.MAX_PAYLOAD_BYTES;
  private boolean dispatching;

  /**
   * The consumer receives the number of bytes that leave the queue. The runnable is run when a
   * stripe has room again, and must call {@link #dispatch}.
   */
  StripeScheduler(
      List<SocketReader> stripes,
      IntFunction<ByteBuf> allocator,
      IntConsumer onDequeued,
      Runnable onStripeWritable) {
    this.stripes = stripes;
    this.allocator = allocator;
    this.onDequeued = onDequeued;
    onWritten = count -> onStripeWritable.run();
  }

  /** Sets how many bytes may wait for each stripe's socket. */
  void setMaxPendingBytes(int bytes) {
    maxPendingBytes = Math.max(FragmentHeader.MAX_PAYLOAD_BYTES, bytes);
  }

  /** Queues a message and takes ownership of the buffer. */
  void add(StreamId stream, int number, ByteBuf message) {
    queuedBytes += message.readableBytes();
    queue.add(new QueuedMessage(stream, number, message, message.readableBytes()));
  }

  /**
   * Writes fragments until the stripes are full. Ignores reentrant calls, which a flush can
   * trigger.
   */
  void dispatch() {
    if (dispatching) {
      return;
    }
    dispatching = true;
    try {
      for (long writtenMask = fillStripes(); writtenMask != 0; writtenMask = fillStripes()) {
        for (int i = 0; i < stripes.size(); i++) {
          if ((writtenMask & 1L << i) != 0) {
            stripes.get(i).socket.channel.flush();
          }
        }
      }
    } finally {
      dispatching = false;
    }
  }

  /** Returns a bit mask of the stripes that were written to. */
  private long fillStripes() {
    long writtenMask = 0;
    for (int fullStripes = 0; fullStripes < stripes.size() && !queue.isEmpty(); fullStripes++) {
      stripeIndex = (stripeIndex + 1) % stripes.size();
      MeteredSocket socket = stripes.get(stripeIndex).socket;
      if (socket.pendingBytes() < maxPendingBytes && socket.channel.isActive()) {
        writtenMask |= 1L << stripeIndex;
        fullStripes = -1;
        writeFragments(socket);
      }
    }
    return writtenMask;
  }

  /** On a fast link, writes several fragments at once to reduce the cost per write. */
  private void writeFragments(MeteredSocket socket) {
    QueuedMessage message = queue.element();
    long fairShare = Math.min(maxPendingBytes, queuedBytes / stripes.size());
    int count =
        (int)
            Math.min(
                FragmentHeader.fragmentCount(message.length) - fragmentIndex,
                Math.max(1, fairShare / FragmentHeader.MAX_PAYLOAD_BYTES));
    int length = Math.min(count * FragmentHeader.MAX_PAYLOAD_BYTES, message.bytes.readableBytes());
    ByteBuf frames =
        allocator.apply(count * (Connection.FRAMING_BYTES + FragmentHeader.HEADER_BYTES) + length);
    for (int end = fragmentIndex + count; fragmentIndex < end; fragmentIndex++) {
      FragmentHeader.write(frames, message.stream, message.number, fragmentIndex, message.length)
          .writeBytes(message.bytes, FragmentHeader.payloadLength(message.length, fragmentIndex));
    }
    if (fragmentIndex == FragmentHeader.fragmentCount(message.length)) {
      fragmentIndex = 0;
      queue.remove().bytes.release();
    }
    queuedBytes -= length;
    socket.send(frames, onWritten);
    onDequeued.accept(length);
  }

  void discard() {
    queue.forEach(message -> message.bytes.release());
    queue.clear();
  }
}
