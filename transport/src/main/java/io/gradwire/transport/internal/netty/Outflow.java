package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.pacing.Drain;
import io.gradwire.transport.internal.wan.EmulatedLink;
import io.gradwire.transport.internal.wan.Lane;
import io.netty.buffer.ByteBuf;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.IntConsumer;

/**
 * The sending side of a connection: it frames messages, and keeps the send queue short. Any thread
 * may call {@link #offer} and {@link #discardMessages}; all else runs on the transport's thread.
 *
 * <pre>
 * enqueue -> outbox -> emulated link -> first socket   control frames and small messages,
 *                                                      or everything if there are no stripes
 *                   -> stripe scheduler -> stripes     large messages
 * </pre>
 */
final class Outflow {
  /** Callbacks to the connection that owns the queue. */
  interface Owner {
    /** Called when the queue has become shorter. */
    void drained();

    /** Runs a step unless the connection has ended, and ends the connection if the step throws. */
    void guarded(Runnable step);
  }

  private static final int MAX_HAND_BYTES = 128 * 1024;

  private final NettyTransport transport;
  private final Wire wire;
  private final Stripes stripes;
  private final Windows windows;
  private final Pulse pulse;
  private final Owner owner;
  private final boolean crossesSites;
  private final Queue<ByteBuf> outbox = new ConcurrentLinkedQueue<>();
  private final Drain drain = new Drain();
  private final IntConsumer left = this::left;
  private final Lane lane;
  private final Dealer dealer;
  private final Sounding sounding;
  private int messages;

  Outflow(
      NettyTransport transport,
      Wire wire,
      Stripes stripes,
      Windows windows,
      Pulse pulse,
      String peerSite,
      Owner owner) {
    this.transport = transport;
    this.wire = wire;
    this.stripes = stripes;
    this.windows = windows;
    this.pulse = pulse;
    this.owner = owner;
    crossesSites = !peerSite.isEmpty() && !transport.settings().site().holds(peerSite);
    EmulatedLink link = transport.linkTo(peerSite);
    lane = link == null ? Lane.direct(new SocketSink()) : link.up().lane(new SocketSink());
    Runnable deal = this::deal;
    dealer = new Dealer(stripes.open(), transport::allocate, left, () -> owner.guarded(deal));
    sounding = new Sounding(this, wire, stripes, drain, transport.settings().connections());
    windows.limitQueue(drain.queueBytes());
  }

  private final class SocketSink implements Lane.Sink {
    @Override
    public void accept(ByteBuf bytes) {
      wire.send(bytes, left);
    }

    @Override
    public void flush() {
      wire.channel.flush();
    }
  }

  Sounding sounding() {
    return sounding;
  }

  private void left(int bytes) {
    windows.queue(-bytes);
    if (drain.remove(System.nanoTime(), bytes)) {
      resize();
    }
    owner.drained();
  }

  /** Sizes this queue and the kernel's send queues for the measured rate and the number of stripes. */
  void resize() {
    windows.limitQueue(drain.queueBytes());
    int share = drain.queueBytes() / Math.max(1, stripes.open().size());
    dealer.setHand(Math.min(MAX_HAND_BYTES, share / 2));
    if (!sounding.isNear()) {
      wire.valve.limitUnsent(drain.queueBytes());
      stripes.open().forEach(stripe -> stripe.wire.valve.limitUnsent(share));
    }
  }

  void narrow() {
    windows.narrow();
  }

  void deal() {
    dealer.deal();
  }

  private void countForSites(int bytes) {
    if (crossesSites) {
      transport.countSentToSites(bytes);
    }
  }

  /** Takes ownership of a message, and holds it until {@link #writeMessages}. */
  void offer(ByteBuf message) {
    int length = message.readableBytes();
    countForSites(Connection.FRAMING_BYTES + length);
    windows.spend(length);
    windows.queue(length);
    outbox.add(message);
  }

  boolean hasMessages() {
    return !outbox.isEmpty();
  }

  void writeMessages() {
    for (ByteBuf message = outbox.poll(); message != null; message = outbox.poll()) {
      int length = message.readableBytes();
      int number = messages++;
      sounding.sending(length);
      drain.add(System.nanoTime(), length);
      if (stripes.open().isEmpty()) {
        write(transport.allocate(Integer.BYTES).writeIntLE(FrameType.MESSAGE.header(length)));
      } else if (wire.pending() + length <= Piece.MAX_BYTES) {
        write(Piece.head(transport.allocate(Long.SIZE), number, 0, length));
      } else {
        dealer.add(number, message);
        continue;
      }
      pulse.spoke();
      lane.push(message);
    }
    lane.flush();
    dealer.deal();
  }

  void discardMessages() {
    for (ByteBuf message = outbox.poll(); message != null; message = outbox.poll()) {
      message.release();
    }
  }

  /** With stripes, the heartbeat carries the message count, so that the peer can detect a stalled stripe. */
  void writeHeartbeat() {
    pulse.spoke();
    if (stripes.open().isEmpty()) {
      writeControl(FrameType.HEARTBEAT);
    } else {
      writeControl(FrameType.COUNT, messages);
    }
  }

  void writeGoodbye() {
    if (!stripes.open().isEmpty()) {
      writeHeartbeat();
    }
    writeControl(FrameType.BYE);
  }

  void writeControl(FrameType type) {
    writeNow(wire.frame(type, 0));
  }

  void writeControl(FrameType type, int value) {
    writeNow(wire.frame(type, Integer.BYTES).writeIntLE(value));
  }

  private void write(ByteBuf bytes) {
    windows.queue(bytes.readableBytes());
    drain.add(System.nanoTime(), bytes.readableBytes());
    lane.push(bytes);
  }

  private void writeNow(ByteBuf bytes) {
    countForSites(bytes.readableBytes());
    write(bytes);
    lane.flush();
  }

  /** Releases everything that has not been sent. */
  void discard() {
    lane.discard();
    dealer.discard();
    discardMessages();
  }
}
