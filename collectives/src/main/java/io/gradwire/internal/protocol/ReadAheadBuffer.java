package io.gradwire.internal.protocol;

import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.exchange.RoundMessage;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.InboundMessage;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.Queue;
import org.jspecify.annotations.Nullable;

/**
 * Holds what a peer has sent ahead of this worker's receives. It copies messages to the heap up to
 * a limit, so that the sender need not wait for the receiver's call. Beyond the limit it leaves
 * them unconsumed, so that the stream's window stops the sender.
 */
final class ReadAheadBuffer {
  /** With the overhead of its messages, this exceeds the 16 MiB that users are promised. */
  private static final long MAX_COPIED_BYTES = 24 << 20;

  /** Counted for each message, since its frame may have that much spare capacity. */
  private static final int MESSAGE_OVERHEAD_BYTES = 4096;

  /** Either a transfer's header or one of its chunks. */
  record Item(PeerMessage.@Nullable TransferHeader header, @Nullable PagedFrame chunk, long cost) {}

  /** A message that has not been copied. The header is null for a chunk. */
  private record UnreadMessage(
      PeerMessage.@Nullable TransferHeader header, InboundMessage message) {}

  private final Queue<Item> copied = new ArrayDeque<>();
  private final Queue<UnreadMessage> unread = new ArrayDeque<>();
  private final Queue<PagedFrame> spareFrames = new ArrayDeque<>();
  private long copiedBytes;

  /** Whether a message with this first byte belongs here. */
  static boolean isKind(int kind) {
    return kind == PeerMessage.TRANSFER_HEADER || kind == PeerMessage.TRANSFER_CHUNK;
  }

  /** Takes ownership of a message. */
  void add(int kind, InboundMessage message) {
    WireReader in = new WireReader(message.bytes());
    PeerMessage.TransferHeader header = null;
    try {
      if (kind == PeerMessage.TRANSFER_HEADER) {
        header = (PeerMessage.TransferHeader) PeerMessage.read(in);
      } else {
        in.skip(RoundMessage.HEADER_BYTES);
      }
    } catch (MalformedMessageException e) {
      message.close();
      throw e;
    }
    unread.add(new UnreadMessage(header, message));
    copyUpTo(MAX_COPIED_BYTES);
  }

  boolean isEmpty() {
    return copied.isEmpty();
  }

  Item first() {
    return copied.element();
  }

  Item remove() {
    Item item = copied.remove();
    copiedBytes -= item.cost;
    copyUpTo(MAX_COPIED_BYTES);
    return item;
  }

  /** Takes back a chunk's frame, for use with a later chunk. */
  void recycle(PagedFrame chunk) {
    spareFrames.add(chunk);
  }

  /** Frees the network's buffers when the link has ended. The data can still be received. */
  void copyAll() {
    copyUpTo(Long.MAX_VALUE);
  }

  void clear() {
    while (!unread.isEmpty()) {
      unread.remove().message.close();
    }
    copied.clear();
    copiedBytes = 0;
  }

  private void copyUpTo(long limitBytes) {
    while (!unread.isEmpty() && copiedBytes < limitBytes) {
      UnreadMessage next = unread.remove();
      try (InboundMessage message = next.message) {
        long cost = message.bytes().writerIndex() + (long) MESSAGE_OVERHEAD_BYTES;
        copied.add(new Item(next.header, next.header == null ? copy(message.bytes()) : null, cost));
        copiedBytes += cost;
      }
    }
  }

  private PagedFrame copy(ByteBuf bytes) {
    // A spare frame may be far larger than this chunk, and resizing frees the excess.
    PagedFrame chunk = spareFrames.isEmpty() ? new PagedFrame() : spareFrames.remove();
    chunk.resize(bytes.readableBytes());
    chunk.write(0, bytes.nioBuffer());
    return chunk;
  }
}
