package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.PerStream;
import io.gradwire.transport.internal.StreamId;
import io.gradwire.transport.internal.emulator.EmulatedLink;
import io.gradwire.transport.internal.emulator.ShapedStream;
import io.gradwire.transport.internal.pacing.SendQueueSizer;
import io.netty.buffer.ByteBuf;
import java.util.function.IntConsumer;

/**
 * The sending side of a connection: it frames messages, and keeps the send queue short. Any thread
 * may call {@link #enqueue}, {@link #flush} and {@link #discardMessages}; all else runs on the
 * transport's thread.
 *
 * <pre>
 * enqueue -> stream scheduler -> emulated link -> first socket   control frames and small messages,
 *                                                                or everything without stripes
 *                             -> stripe scheduler -> stripes     large messages
 * </pre>
 *
 * <p>Once a message has left the stream scheduler, nothing on the same socket can overtake it. So
 * the main stream's messages leave as soon as it is their turn, but those of the other streams stay
 * until the sockets have almost nothing left to write.
 */
final class OutboundQueue {

  private static final int MAX_STRIPE_PENDING_BYTES = 128 * 1024;

  /**
   * The other streams wait while more than this share of the send queue's target size is unwritten.
   * The kernel's buffer keeps the link busy meanwhile.
   */
  private static final double UNWRITTEN_SHARE = 0.125;

  /** The same for an emulated link, which has no such buffer. */
  private static final double EMULATED_UNWRITTEN_SHARE = 0.5;

  private final TransportContext transport;
  private final MeteredSocket socket;
  private final StripeSet stripeSet;
  private final PerStream<FlowControl> flowControls;

  private final ChannelConnection owner;
  private final boolean crossesSites;
  private final double unwrittenShare;
  private final StreamScheduler streamScheduler = new StreamScheduler();
  private final SendQueueSizer queueSizer = new SendQueueSizer();
  private final IntConsumer onWritten = this::onWritten;
  private final Runnable writeTask;
  private final ShapedStream firstSocket;
  private final StripeScheduler stripeScheduler;
  final RoundTripProbe roundTripProbe;
  private final int[] messageCounts = new int[StreamId.ALL.size()];

  /** The part of the unwritten bytes that counts as the main stream's queue. */
  private int unwrittenMainBytes;

  private boolean waitingForSockets;
  private boolean saidGoodbye;

  OutboundQueue(TransportContext transport, ChannelConnection owner, String peerSite) {
    this.transport = transport;
    socket = owner.socket;
    stripeSet = owner.stripeSet;
    flowControls = owner.flowControls;
    this.owner = owner;
    crossesSites = !peerSite.isEmpty() && !transport.settings.site().matches(peerSite);
    EmulatedLink link = transport.linkTo(peerSite);
    unwrittenShare = link == null ? UNWRITTEN_SHARE : EMULATED_UNWRITTEN_SHARE;
    firstSocket =
        link == null
            ? ShapedStream.direct(new SocketSink())
            : link.up().newStream(new SocketSink());
    Runnable writeMessages = this::writeMessages;
    writeTask = () -> owner.runGuarded(writeMessages);
    Runnable dispatchFragments = this::dispatchFragments;
    stripeScheduler =
        new StripeScheduler(
            stripeSet.openStripes(),
            transport::allocate,
            onWritten,
            () -> owner.runGuarded(dispatchFragments));
    roundTripProbe =
        new RoundTripProbe(this, socket, stripeSet, queueSizer, transport.settings.connections());
    limitStreamQueues();
  }

  private final class SocketSink implements ShapedStream.Sink {
    @Override
    public void accept(ByteBuf bytes) {
      socket.send(bytes, onWritten);
    }

    @Override
    public void flush() {
      socket.channel.flush();
    }
  }

  private void onWritten(int bytes) {
    countMainBytes(-Math.min(bytes, unwrittenMainBytes));
    if (queueSizer.remove(System.nanoTime(), bytes)) {
      resizeQueues();
    }
    if (waitingForSockets && socketsHaveRoom()) {
      waitingForSockets = false;
      // This runs inside a write, so the next one must be a task of its own.
      transport.execute(writeTask);
    }
    owner.onDrained(StreamId.MAIN);
  }

  private void countMainBytes(int change) {
    unwrittenMainBytes += change;
    flowControls.get(StreamId.MAIN).addQueued(change);
  }

  private boolean socketsHaveRoom() {
    return (double) queueSizer.waitingBytes() < unwrittenShare * queueSizer.targetQueueBytes();
  }

  private void limitStreamQueues() {
    flowControls
        .all()
        .forEach(flowControl -> flowControl.limitQueue(queueSizer.targetQueueBytes()));
  }

  /**
   * Sizes this queue and the kernel's send queues for the measured rate and the number of stripes.
   */
  void resizeQueues() {
    limitStreamQueues();
    int bytesPerStripe =
        queueSizer.targetQueueBytes() / Math.max(1, stripeSet.openStripes().size());
    stripeScheduler.setMaxPendingBytes(Math.min(MAX_STRIPE_PENDING_BYTES, bytesPerStripe / 2));
    if (!roundTripProbe.isLowLatency()) {
      socket.socketControl.limitUnsent(queueSizer.targetQueueBytes());
      stripeSet
          .openStripes()
          .forEach(stripe -> stripe.socket.socketControl.limitUnsent(bytesPerStripe));
    }
  }

  void shrinkWindow() {
    flowControls.all().forEach(FlowControl::shrinkWindow);
  }

  void dispatchFragments() {
    stripeScheduler.dispatch();
  }

  private void countCrossSite(int bytes) {
    if (crossesSites) {
      transport.crossSiteSent.addAndGet(bytes);
    }
  }

  /** Takes ownership of a message, and holds it until {@link #flush}. */
  void enqueue(StreamId stream, ByteBuf message) {
    int length = message.readableBytes();
    countCrossSite(Connection.FRAMING_BYTES + length);
    flowControls.get(stream).spendCredit(length);
    flowControls.get(stream).addQueued(length);
    streamScheduler.add(stream, message);
  }

  /** Starts writing the queued messages. */
  void flush() {
    if (streamScheduler.hasMessages()) {
      transport.execute(writeTask);
      transport.loop.runQueuedTasksSoon();
    }
  }

  private void writeMessages() {
    if (!saidGoodbye) {
      writeMessages(false);
    }
  }

  private void writeMessages(boolean all) {
    StreamId stream = streamScheduler.nextStream();
    while (stream != null && (all || stream == StreamId.MAIN || socketsHaveRoom())) {
      ByteBuf message = streamScheduler.take(stream);
      if (message != null) {
        writeMessage(stream, message);
      }
      stream = streamScheduler.nextStream();
    }
    waitingForSockets = stream != null;
    firstSocket.flush();
    stripeScheduler.dispatch();
  }

  private void writeMessage(StreamId stream, ByteBuf message) {
    int length = message.readableBytes();
    int number = messageCounts[stream.code]++;
    roundTripProbe.beforeSend(length);
    queueSizer.add(System.nanoTime(), length);
    unwrittenMainBytes += stream == StreamId.MAIN ? length : 0;
    if (stripeSet.openStripes().isEmpty()) {
      owner.heartbeatTimer.onSent();
      write(
          transport
              .allocate(Integer.BYTES)
              .writeIntLE(SocketFrameType.MESSAGE.header(stream, length)));
      firstSocket.push(message);
    } else if (socket.pendingBytes() + length <= FragmentHeader.MAX_PAYLOAD_BYTES) {
      write(FragmentHeader.write(transport.allocate(Long.SIZE), stream, number, 0, length));
      firstSocket.push(message);
    } else {
      stripeScheduler.add(stream, number, message);
    }
    if (stream != StreamId.MAIN) {
      flowControls.get(stream).addQueued(-length);
      owner.onDrained(stream);
    }
  }

  void discardMessages() {
    streamScheduler.discard();
  }

  /**
   * With stripes, the heartbeat carries the message counts, so that the peer can detect a stalled
   * stripe. Messages do not replace such a heartbeat.
   */
  void writeHeartbeat() {
    owner.heartbeatTimer.onSent();
    if (stripeSet.openStripes().isEmpty()) {
      writeControl(SocketFrameType.HEARTBEAT);
      return;
    }
    for (StreamId stream : StreamId.ALL) {
      if (stream == StreamId.MAIN || messageCounts[stream.code] != 0) {
        writeControl(SocketFrameType.MESSAGE_COUNT, stream, messageCounts[stream.code]);
      }
    }
  }

  /** Writes all queued messages, and then the BYE frame. */
  void writeGoodbye() {
    saidGoodbye = true;
    writeMessages(true);
    if (!stripeSet.openStripes().isEmpty()) {
      writeHeartbeat();
    }
    writeControl(SocketFrameType.BYE);
  }

  void writeControl(SocketFrameType type) {
    writeNow(socket.allocateFrame(type, 0));
  }

  void writeControl(SocketFrameType type, StreamId stream, int value) {
    ByteBuf frame = transport.allocate(Connection.FRAMING_BYTES + Integer.BYTES);
    writeNow(frame.writeIntLE(type.header(stream, Integer.BYTES)).writeIntLE(value));
  }

  private void write(ByteBuf bytes) {
    countMainBytes(bytes.readableBytes());
    queueSizer.add(System.nanoTime(), bytes.readableBytes());
    firstSocket.push(bytes);
  }

  private void writeNow(ByteBuf bytes) {
    countCrossSite(bytes.readableBytes());
    write(bytes);
    firstSocket.flush();
  }

  /** Releases everything that has not been sent. */
  void discard() {
    firstSocket.discard();
    stripeScheduler.discard();
    discardMessages();
  }
}
