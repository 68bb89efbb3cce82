package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.pacing.SendQueueSizer;
import io.gradwire.transport.internal.wan.EmulatedLink;
import io.gradwire.transport.internal.wan.ShapedStream;
import io.netty.buffer.ByteBuf;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.IntConsumer;

/**
 * The sending side of a connection: it frames messages, and keeps the send queue short. Any thread
 * may call {@link #enqueue} and {@link #discardMessages}; all else runs on the transport's thread.
 *
 * <pre>
 * enqueue -> outbox -> emulated link -> first socket   control frames and small messages,
 *                                                      or everything if there are no stripes
 *                   -> stripe scheduler -> stripes     large messages
 * </pre>
 */
final class OutboundQueue {
  /** Callbacks to the connection that owns the queue. */
  interface Owner {
    /** Called when the queue has become shorter. */
    void onDrained();

    /** Runs a step unless the connection has ended, and ends the connection if the step throws. */
    void runGuarded(Runnable step);
  }

  private static final int MAX_STRIPE_PENDING_BYTES = 128 * 1024;

  private final NettyTransport transport;
  private final MeteredSocket meteredSocket;
  private final StripeSet stripeSet;
  private final FlowControl flowControl;
  private final HeartbeatTimer heartbeatTimer;
  private final Owner owner;
  private final boolean crossesSites;
  private final Queue<ByteBuf> outbox = new ConcurrentLinkedQueue<>();
  private final SendQueueSizer queueSizer = new SendQueueSizer();
  private final IntConsumer onWritten = this::onWritten;
  private final ShapedStream stream;
  private final StripeScheduler scheduler;
  private final RttProbe rttProbe;
  private int messageCount;

  OutboundQueue(
      NettyTransport transport,
      MeteredSocket meteredSocket,
      StripeSet stripeSet,
      FlowControl flowControl,
      HeartbeatTimer heartbeatTimer,
      String peerSite,
      Owner owner) {
    this.transport = transport;
    this.meteredSocket = meteredSocket;
    this.stripeSet = stripeSet;
    this.flowControl = flowControl;
    this.heartbeatTimer = heartbeatTimer;
    this.owner = owner;
    crossesSites = !peerSite.isEmpty() && !transport.settings().site().matches(peerSite);
    EmulatedLink link = transport.linkTo(peerSite);
    stream =
        link == null
            ? ShapedStream.direct(new SocketSink())
            : link.up().newStream(new SocketSink());
    Runnable dispatchFragments = this::dispatchFragments;
    scheduler =
        new StripeScheduler(
            stripeSet.openStripes(),
            transport::allocate,
            onWritten,
            () -> owner.runGuarded(dispatchFragments));
    rttProbe =
        new RttProbe(
            this, meteredSocket, stripeSet, queueSizer, transport.settings().connections());
    flowControl.limitQueue(queueSizer.targetQueueBytes());
  }

  private final class SocketSink implements ShapedStream.Sink {
    @Override
    public void accept(ByteBuf bytes) {
      meteredSocket.send(bytes, onWritten);
    }

    @Override
    public void flush() {
      meteredSocket.channel.flush();
    }
  }

  RttProbe rttProbe() {
    return rttProbe;
  }

  private void onWritten(int bytes) {
    flowControl.addQueued(-bytes);
    if (queueSizer.remove(System.nanoTime(), bytes)) {
      resizeQueues();
    }
    owner.onDrained();
  }

  /**
   * Sizes this queue and the kernel's send queues for the measured rate and the number of stripes.
   */
  void resizeQueues() {
    flowControl.limitQueue(queueSizer.targetQueueBytes());
    int bytesPerStripe =
        queueSizer.targetQueueBytes() / Math.max(1, stripeSet.openStripes().size());
    scheduler.setMaxPendingBytes(Math.min(MAX_STRIPE_PENDING_BYTES, bytesPerStripe / 2));
    if (!rttProbe.isLowLatency()) {
      meteredSocket.valve.limitUnsent(queueSizer.targetQueueBytes());
      stripeSet
          .openStripes()
          .forEach(stripe -> stripe.meteredSocket.valve.limitUnsent(bytesPerStripe));
    }
  }

  void shrinkWindow() {
    flowControl.shrinkWindow();
  }

  void dispatchFragments() {
    scheduler.dispatch();
  }

  private void countCrossSite(int bytes) {
    if (crossesSites) {
      transport.countCrossSiteSent(bytes);
    }
  }

  /** Takes ownership of a message, and holds it until {@link #writeMessages}. */
  void enqueue(ByteBuf message) {
    int length = message.readableBytes();
    countCrossSite(Connection.FRAMING_BYTES + length);
    flowControl.spendCredit(length);
    flowControl.addQueued(length);
    outbox.add(message);
  }

  boolean hasMessages() {
    return !outbox.isEmpty();
  }

  void writeMessages() {
    for (ByteBuf message = outbox.poll(); message != null; message = outbox.poll()) {
      int length = message.readableBytes();
      int number = messageCount++;
      rttProbe.beforeSend(length);
      queueSizer.add(System.nanoTime(), length);
      if (stripeSet.openStripes().isEmpty()) {
        write(transport.allocate(Integer.BYTES).writeIntLE(FrameType.MESSAGE.header(length)));
      } else if (meteredSocket.pendingBytes() + length <= FragmentHeader.MAX_PAYLOAD_BYTES) {
        write(FragmentHeader.write(transport.allocate(Long.SIZE), number, 0, length));
      } else {
        scheduler.add(number, message);
        continue;
      }
      heartbeatTimer.onSent();
      stream.push(message);
    }
    stream.flush();
    scheduler.dispatch();
  }

  void discardMessages() {
    for (ByteBuf message = outbox.poll(); message != null; message = outbox.poll()) {
      message.release();
    }
  }

  /**
   * With stripes, the heartbeat carries the message count, so that the peer can detect a stalled
   * stripe.
   */
  void writeHeartbeat() {
    heartbeatTimer.onSent();
    if (stripeSet.openStripes().isEmpty()) {
      writeControl(FrameType.HEARTBEAT);
    } else {
      writeControl(FrameType.MESSAGE_COUNT, messageCount);
    }
  }

  void writeGoodbye() {
    if (!stripeSet.openStripes().isEmpty()) {
      writeHeartbeat();
    }
    writeControl(FrameType.BYE);
  }

  void writeControl(FrameType type) {
    writeNow(meteredSocket.allocateFrame(type, 0));
  }

  void writeControl(FrameType type, int value) {
    writeNow(meteredSocket.allocateFrame(type, Integer.BYTES).writeIntLE(value));
  }

  private void write(ByteBuf bytes) {
    flowControl.addQueued(bytes.readableBytes());
    queueSizer.add(System.nanoTime(), bytes.readableBytes());
    stream.push(bytes);
  }

  private void writeNow(ByteBuf bytes) {
    countCrossSite(bytes.readableBytes());
    write(bytes);
    stream.flush();
  }

  /** Releases everything that has not been sent. */
  void discard() {
    stream.discard();
    scheduler.discard();
    discardMessages();
  }
}
