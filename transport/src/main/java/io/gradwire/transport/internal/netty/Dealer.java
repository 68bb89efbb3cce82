package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.function.IntConsumer;
import java.util.function.IntFunction;

/** Distributes the fragments of large messages round-robin over the stripes that have room. Each stripe buffers little, so one that has just lost a packet gets fewer fragments, and all finish together. */
final class Dealer {
  private record Whole(int number, ByteBuf bytes, int length) {}

  private final List<Stripe> stripes;
  private final IntFunction<ByteBuf> allocator;
  private final IntConsumer dealt;
  private final IntConsumer taken;
  private final Queue<Whole> waiting = new ArrayDeque<>();
  private long waitingBytes;
  private int index;
  private int turn;
  private int handBytes = Piece.MAX_BYTES;
  private boolean dealing;

  /** The consumer receives the number of bytes that leave the queue. The runnable is run when a stripe has room again, and must call {@link #deal}. */
  Dealer(List<Stripe> stripes, IntFunction<ByteBuf> allocator, IntConsumer dealt, Runnable room) {
    this.stripes = stripes;
    this.allocator = allocator;
    this.dealt = dealt;
    taken = count -> room.run();
  }

  /** Sets how many bytes may wait for each stripe's socket. */
  void setHand(int bytes) {
    handBytes = Math.max(Piece.MAX_BYTES, bytes);
  }

  /** Queues a message and takes ownership of the buffer. */
  void add(int number, ByteBuf message) {
    waitingBytes += message.readableBytes();
    waiting.add(new Whole(number, message, message.readableBytes()));
  }

  /** Writes fragments until the stripes are full. Ignores reentrant calls, which a flush can trigger. */
  void deal() {
    if (dealing) {
      return;
    }
    dealing = true;
    try {
      for (long served = serve(); served != 0; served = serve()) {
        for (int i = 0; i < stripes.size(); i++) {
          if ((served & 1L << i) != 0) {
            stripes.get(i).wire.channel.flush();
          }
        }
      }
    } finally {
      dealing = false;
    }
  }

  /** Returns a bit mask of the stripes that were written to. */
  private long serve() {
    long served = 0;
    for (int full = 0; full < stripes.size() && !waiting.isEmpty(); full++) {
      turn = (turn + 1) % stripes.size();
      Wire wire = stripes.get(turn).wire;
      if (wire.pending() < handBytes && wire.channel.isActive()) {
        served |= 1L << turn;
        full = -1;
        dealTo(wire);
      }
    }
    return served;
  }

  /** On a fast link, writes several fragments at once to reduce the cost per write. */
  private void dealTo(Wire wire) {
    Whole whole = waiting.element();
    long fair = Math.min(handBytes, waitingBytes / stripes.size());
    int count =
        (int) Math.min(Piece.count(whole.length) - index, Math.max(1, fair / Piece.MAX_BYTES));
    int length = Math.min(count * Piece.MAX_BYTES, whole.bytes.readableBytes());
    ByteBuf frames =
        allocator.apply(count * (Connection.FRAMING_BYTES + Piece.HEADER_BYTES) + length);
    for (int end = index + count; index < end; index++) {
      Piece.head(frames, whole.number, index, whole.length)
          .writeBytes(whole.bytes, Piece.length(whole.length, index));
    }
    if (index == Piece.count(whole.length)) {
      index = 0;
      waiting.remove().bytes.release();
    }
    waitingBytes -= length;
    wire.send(frames, taken);
    dealt.accept(length);
  }

  void discard() {
    waiting.forEach(whole -> whole.bytes.release());
    waiting.clear();
  }
}
