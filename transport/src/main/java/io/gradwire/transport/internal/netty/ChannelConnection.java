package io.gradwire.transport.internal.netty;

import static java.util.Objects.requireNonNull;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.PerStream;
import io.gradwire.transport.internal.StreamId;
import io.gradwire.transport.internal.UnitParser;
import io.gradwire.transport.internal.relay.SocketRoute;
import io.gradwire.transport.internal.wan.EmulatedLink;
import io.gradwire.transport.internal.wan.ShapedStream;
import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ProtocolException;
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A {@link Connection} whose handshake is complete, and the Netty handler of its first socket. The
 * public methods hand their work to the transport's thread, where everything else runs.
 *
 * <pre>
 * send -> outbound queue -> sockets -> emulated link -> deframers -> reassembly -> listener
 * </pre>
 */
final class ChannelConnection extends ChannelInboundHandlerAdapter
    implements Connection, Deframer.Receiver, OutboundQueue.Owner {
  static final String CONNECTION_LOST = "lost its connection; it may have crashed or been killed";
  static final String ABANDONED = "was disconnected because this worker is shutting down";

  /**
   * Pings are not answered while this much is unsent, so a peer that never reads cannot exhaust
   * memory.
   */
  private static final int MAX_PENDING_BYTES_FOR_PONG = 32 << 20;

  /** After one socket closes, how long the others may be silent before the connection ends. */
  private static final long DRAIN_TIMEOUT_MS = 250;

  private final NettyTransport transport;
  private final MeteredSocket meteredSocket;
  private final long token;
  private final BooleanSupplier isKeyAllowed;
  private final PerStream<FlowControl> flowControls;
  private final HeartbeatTimer heartbeatTimer;
  private final StripeSet stripeSet;
  private final OutboundQueue outbound;
  private final ShapedStream inbound;
  private final Deframer deframer;
  private final PerStream<MessageReassembler> reassemblers;
  private final StallDetector stallDetector;

  private volatile boolean ended;
  private @Nullable Listener listener;
  private boolean closing;
  private boolean peerClosing;
  private boolean socketLost;
  private boolean stalled;
  private long inboundBytes;
  private String lossReason = CONNECTION_LOST;

  /**
   * Creates a connection, which does nothing until {@link #start}.
   *
   * @param route the route by which it was dialled, or null if it was accepted
   * @param isKeyAllowed whether the peer's key is still allowed
   */
  @SuppressWarnings("NullAway") // The components call back only after start().
  ChannelConnection(
      NettyTransport transport,
      MeteredSocket meteredSocket,
      Hello localHello,
      Hello peerHello,
      @Nullable SocketRoute route,
      BooleanSupplier isKeyAllowed) {
    this.transport = transport;
    this.meteredSocket = meteredSocket;
    this.isKeyAllowed = isKeyAllowed;
    token = localHello.token();
    flowControls =
        new PerStream<>(
            stream -> new FlowControl(localHello.windowBytes(), peerHello.windowBytes()));
    heartbeatTimer =
        new HeartbeatTimer(transport.settings().peerTimeout(), peerHello.heartbeatMs());
    int maxStripes = Math.min(localHello.maxStripes(), peerHello.maxStripes());
    stripeSet =
        new StripeSet(transport, this, route, peerHello.token(), maxStripes, this::onStripeAdded);
    outbound =
        new OutboundQueue(
            transport,
            meteredSocket,
            stripeSet,
            flowControls,
            heartbeatTimer,
            peerHello.site(),
            this);
    EmulatedLink link = transport.linkTo(peerHello.site());
    inbound =
        link == null
            ? ShapedStream.direct(this::onBytesReceived)
            : link.down().newStream(this::onBytesReceived);
    deframer = new Deframer(this, transport::allocate, false);
    if (link == null) {
      meteredSocket.readDirectlyInto(deframer);
    }
    reassemblers =
        new PerStream<>(
            stream ->
                new MessageReassembler(
                    flowControls.get(stream),
                    transport::allocate,
                    bytes -> deliver(stream, bytes)));
    stallDetector = new StallDetector(reassemblers);
  }

  /** Starts the connection. The supplier notifies the layer above, and returns its listener. */
  void start(Supplier<Listener> listenerFactory) {
    transport.register(token, this);
    scheduleTick();
    runGuarded(() -> listener = listenerFactory.get());
  }

  @Override
  public boolean isWritable(StreamId stream) {
    return flowControls.get(stream).isWritable();
  }

  @Override
  public void send(StreamId stream, ByteBuf message) {
    int length = message.readableBytes();
    if (length > MAX_MESSAGE_BYTES) {
      message.release();
      throw new IllegalArgumentException(
          "a message of " + length + " bytes is over the limit of " + MAX_MESSAGE_BYTES);
    }
    outbound.enqueue(stream, message);
    if (ended) {
      outbound.discardMessages();
    }
  }

  @Override
  public void flush() {
    outbound.flush();
  }

  @Override
  public void close() {
    run(this::closeGracefully);
  }

  @Override
  public void abort() {
    run(() -> end(CloseReason.BROKEN, "was disconnected by this worker"));
  }

  @Override
  public InetSocketAddress remoteAddress() {
    return meteredSocket.remote;
  }

  @Override
  public String key() {
    return meteredSocket.peer().key();
  }

  @Override
  public String relay() {
    return meteredSocket.relay;
  }

  StripeSet stripeSet() {
    return stripeSet;
  }

  private void run(Runnable task) {
    transport.execute(() -> runGuarded(task));
  }

  @Override
  public void runGuarded(Runnable task) {
    try {
      if (!ended) {
        task.run();
      }
    } catch (RuntimeException | OutOfMemoryError e) {
      end(CloseReason.DROPPED, transport.describeLocalFailure(e));
    }
  }

  private void onStripeAdded() {
    outbound.resizeQueues();
    runGuarded(outbound::dispatchFragments);
  }

  /**
   * Sends BYE and lets the peer close the socket. Closing it here with received bytes still unread
   * would reset the connection, which could discard our last message in transit.
   */
  private void closeGracefully() {
    if (!closing) {
      closing = true;
      outbound.writeGoodbye();
    }
  }

  @Override
  public void onDrained(StreamId stream) {
    if (listener != null && !ended && flowControls.get(stream).shouldWakeSender()) {
      listener.writable();
    }
  }

  private void scheduleTick() {
    transport.schedule(
        TimeUnit.MILLISECONDS.toNanos(heartbeatTimer.tickMs()), () -> runGuarded(this::tick));
  }

  private void tick() {
    // Reset the low watermark, because bytes below it also show that the peer is alive.
    meteredSocket.setExpectedBytes(0);
    heartbeatTimer.tick();
    stripeSet.tick(heartbeatTimer.tickMs());
    long outstandingMs = stallDetector.tick(heartbeatTimer.tickMs());
    if (!isKeyAllowed.getAsBoolean()) {
      outbound.writeControl(FrameType.REFUSAL);
      end(CloseReason.DENIED, "has a key that was removed from the allow-list");
    } else if (socketLost && (outstandingMs == 0 || outstandingMs > DRAIN_TIMEOUT_MS)) {
      end(CloseReason.BROKEN, lossReason);
    } else if (heartbeatTimer.isPeerSilent()) {
      end(
          CloseReason.SILENT,
          String.format(
              Locale.ROOT,
              "sent nothing for %s; it is frozen or cut off, or GRADWIRE_PEER_TIMEOUT is too short"
                  + " for this link",
              UnitParser.format(transport.settings().peerTimeout())));
    } else if (heartbeatTimer.isOverdue(outstandingMs)) {
      end(CloseReason.BROKEN, "is alive, but one of the connections to it has fallen silent");
    } else {
      if (stalled != heartbeatTimer.isPeerStalled()) {
        stalled = !stalled;
        requireNonNull(listener).stalled(stalled);
      }
      if (heartbeatTimer.isHeartbeatDue() && !closing) {
        outbound.writeHeartbeat();
      }
      scheduleTick();
    }
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    ByteBuf bytes = (ByteBuf) message;
    if (ended) {
      bytes.release();
      return;
    }
    inboundBytes += bytes.readableBytes();
    inbound.push(bytes);
    // Flow control keeps a correct peer far below this limit, which bounds the emulator's memory.
    if (inboundBytes
        > (StreamId.ALL.size() + 1) * flowControls.get(StreamId.MAIN).maxUnconsumed()) {
      end(CloseReason.DROPPED, "sent more than its window allows");
    }
  }

  @Override
  public void channelReadComplete(ChannelHandlerContext context) {
    inbound.flush();
    // While the emulator holds bytes, the deframer's count of missing bytes is too high.
    meteredSocket.setExpectedBytes(inboundBytes == 0 ? deframer.missingBytes() : 0);
  }

  private void onBytesReceived(ByteBuf bytes) {
    inboundBytes -= bytes.readableBytes();
    decode(deframer, bytes);
  }

  /** Decodes bytes from any of the connection's sockets, and releases the buffer. */
  void decode(Deframer source, ByteBuf bytes) {
    heartbeatTimer.onReceived();
    try {
      while (bytes.isReadable() && !ended) {
        source.advance(bytes);
      }
      StreamId incomplete = source.streamInProgress();
      if (incomplete != null) {
        stallDetector.onDataReceived(incomplete);
      }
    } catch (IOException e) {
      end(CloseReason.DROPPED, ErrorText.reason(e));
    } catch (RuntimeException | OutOfMemoryError e) {
      end(CloseReason.DROPPED, transport.describeLocalFailure(e));
    } finally {
      bytes.release();
    }
  }

  @Override
  public void onHeader(FrameType type, StreamId stream, int length) throws IOException {
    if (type.isHandshake() && type != FrameType.REFUSAL) {
      throw new ProtocolException("sent a " + type + " frame out of turn");
    }
    if (type == FrameType.MESSAGE) {
      reassemblers.get(stream).admit(length);
    }
  }

  @Override
  public void onFrame(FrameType type, StreamId stream, ByteBuf body) throws IOException {
    MessageReassembler reassembler = reassemblers.get(stream);
    if (type.isData()) {
      stallDetector.onDataReceived(stream);
    }
    try {
      switch (type) {
        case MESSAGE -> reassembler.addMessage(body.retain());
        case FRAGMENT -> reassembler.addFragment(body);
        case MESSAGE_COUNT -> reassembler.raiseSentCount(body.readIntLE());
        case CREDIT -> {
          flowControls.get(stream).grantCredit(body.readUnsignedIntLE());
          onDrained(stream);
        }
        case PING -> {
          if (!closing && meteredSocket.pendingBytes() < MAX_PENDING_BYTES_FOR_PONG) {
            outbound.writeControl(FrameType.PONG);
          }
        }
        case PONG -> outbound.rttProbe().onPong();
        case ADD_STRIPES -> stripeSet.growTo(body.readIntLE());
        case REFUSAL ->
            end(CloseReason.DENIED, ClientHandshake.describeDenial(transport.settings().trust()));
        case BYE -> peerClosing = true;
        default -> {}
      }
    } finally {
      body.release();
    }
    if (peerClosing && reassemblers.all().stream().noneMatch(MessageReassembler::hasOutstanding)) {
      end(CloseReason.GOODBYE, "closed its connection");
    }
  }

  private void deliver(StreamId stream, ByteBuf message) {
    int length = message.readableBytes();
    requireNonNull(listener)
        .received(new InboundMessage(stream, message, () -> onConsumed(stream, length)));
  }

  private void onConsumed(StreamId stream, int length) {
    if (flowControls.get(stream).consume(length)) {
      run(() -> writeCredit(stream));
    }
  }

  private void writeCredit(StreamId stream) {
    int credit = flowControls.get(stream).takeCredit();
    if (!closing) {
      outbound.writeControl(FrameType.CREDIT, stream, credit);
    }
  }

  @Override
  public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
    onSocketError(meteredSocket, cause);
  }

  /**
   * A TLS record that fails its integrity check was corrupted in transit, so it counts as a broken
   * socket.
   */
  void onSocketError(MeteredSocket failedSocket, Throwable cause) {
    Throwable root = cause.getCause() instanceof IOException ? cause.getCause() : cause;
    if (root instanceof IOException) {
      lossReason = describeLoss(root);
      failedSocket.closeImmediately();
    } else {
      end(CloseReason.DROPPED, transport.describeLocalFailure(root));
    }
  }

  static String describeLoss(Throwable cause) {
    return String.format(
        Locale.ROOT,
        "lost its connection (%s); it may have crashed or been killed",
        ErrorText.reason(cause));
  }

  @Override
  public void channelInactive(ChannelHandlerContext context) {
    inbound.whenDrained(this::onSocketClosed);
  }

  /**
   * Waits for all sockets to close, because the others may still hold the last messages of a peer
   * that has exited.
   */
  void onSocketClosed() {
    socketLost = true;
    if (!meteredSocket.channel.isActive() && !stripeSet.isAnyActive()) {
      end(CloseReason.BROKEN, lossReason);
    }
  }

  void resetRateEstimate() {
    meteredSocket.resetRateEstimate();
    stripeSet.openStripes().forEach(stripe -> stripe.meteredSocket.resetRateEstimate());
  }

  void abandon() {
    end(CloseReason.DROPPED, ABANDONED);
  }

  private void end(CloseReason closeReason, String reason) {
    if (ended) {
      return;
    }
    ended = true;
    outbound.discard();
    inbound.discard();
    deframer.discard();
    reassemblers.all().forEach(MessageReassembler::discard);
    stripeSet.discard();
    meteredSocket.closeImmediately();
    if (listener != null) {
      listener.closed(closeReason, reason);
    }
    transport.unregister(token);
  }
}
