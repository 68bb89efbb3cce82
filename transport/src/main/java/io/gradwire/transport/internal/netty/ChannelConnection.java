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
import io.gradwire.transport.internal.trust.PeerRole;
import io.netty.buffer.ByteBuf;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * A {@link Connection} whose handshake is complete. The public methods hand their work to the
 * transport's thread, where everything else runs.
 *
 * <pre>
 * send -> outbound queue -> sockets -> emulated link -> decoders -> reassembly -> listener
 * </pre>
 */
final class ChannelConnection implements Connection {
  static final String CONNECTION_LOST = "lost its connection; it may have crashed or been killed";
  static final String ABANDONED = "was disconnected because this worker is shutting down";

  /**
   * Pings are not answered while this much is unsent, so a peer that never reads cannot exhaust
   * memory.
   */
  private static final int MAX_PENDING_BYTES_FOR_PONG = 32 << 20;

  /** After one socket closes, how long the others may be silent before the connection ends. */
  private static final long DRAIN_TIMEOUT_MS = 250;

  final MeteredSocket socket;
  final SocketReader firstSocket;
  final StripeSet stripeSet;
  final PerStream<FlowControl> flowControls;
  final PerStream<MessageReassembler> reassemblers;
  final HeartbeatTimer heartbeatTimer;
  private final TransportContext transport;
  private final long token;
  private final @Nullable PeerRole listedRole;
  private final OutboundQueue outbound;
  private final StallDetector stallDetector;

  private volatile boolean ended;
  private @Nullable Listener listener;
  private boolean closing;
  private boolean peerClosing;
  private boolean socketLost;
  private boolean stalled;

  private String lossReason = CONNECTION_LOST;

  /**
   * Creates a connection, which does nothing until {@link #start}.
   *
   * @param route the route by which it was dialled, or null if it was accepted
   * @param listedRole the role in which the peer's key must stay allowed, or null between workers,
   *     whose keys the coordinator checks
   */
  @SuppressWarnings("NullAway") // The components call back only after start().
  ChannelConnection(
      TransportContext transport,
      MeteredSocket socket,
      Hello localHello,
      Hello peerHello,
      @Nullable SocketRoute route,
      @Nullable PeerRole listedRole) {
    this.transport = transport;
    this.socket = socket;
    this.listedRole = listedRole;
    token = localHello.token();
    flowControls =
        new PerStream<>(
            stream -> new FlowControl(localHello.windowBytes(), peerHello.windowBytes()));
    heartbeatTimer = new HeartbeatTimer(transport.settings.peerTimeout(), peerHello.heartbeatMs());
    int maxStripes = Math.min(localHello.maxStripes(), peerHello.maxStripes());
    stripeSet = new StripeSet(transport, this, route, peerHello.token(), maxStripes);
    outbound = new OutboundQueue(transport, this, peerHello.site());
    firstSocket =
        new SocketReader(transport, this, socket, false, transport.linkTo(peerHello.site()));
    reassemblers =
        new PerStream<>(
            stream ->
                new MessageReassembler(
                    flowControls.get(stream),
                    transport::allocate,
                    bytes -> deliver(stream, bytes)));
    stallDetector = new StallDetector(reassemblers);
  }

  /** Starts the connection. The function notifies the layer above, and returns its listener. */
  void start(Function<Connection, Listener> listenerFactory) {
    transport.connectionsByToken.put(token, this);
    scheduleTick();
    runGuarded(() -> listener = listenerFactory.apply(this));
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
    return socket.remote;
  }

  @Override
  public String key() {
    return socket.peer().key();
  }

  @Override
  public String relay() {
    return socket.relay;
  }

  private void run(Runnable task) {
    transport.execute(() -> runGuarded(task));
  }

  /** Runs a task unless the connection has ended, and ends the connection if the task throws. */
  void runGuarded(Runnable task) {
    try {
      if (!ended) {
        task.run();
      }
    } catch (RuntimeException | OutOfMemoryError e) {
      end(CloseReason.DROPPED, transport.describeLocalFailure(e));
    }
  }

  void onStripeAdded() {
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

  /** Called when a stream's queue has become shorter, or its window wider. */
  void onDrained(StreamId stream) {
    if (listener != null && !ended && flowControls.get(stream).shouldWakeSender()) {
      listener.writable();
    }
  }

  private void scheduleTick() {
    transport.schedule(
        TimeUnit.MILLISECONDS.toNanos(heartbeatTimer.tickMs()), () -> runGuarded(this::tick));
  }

  private void tick() {
    firstSocket.tick(heartbeatTimer.tickMs());
    heartbeatTimer.tick();
    stripeSet.tick(heartbeatTimer.tickMs());
    long outstandingMs = stallDetector.tick(heartbeatTimer.tickMs());
    if (listedRole != null && !transport.settings.trust().allows(key(), listedRole)) {
      outbound.writeControl(SocketFrameType.REFUSAL);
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
              UnitParser.format(transport.settings.peerTimeout())));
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

  /** Decodes bytes from any of the connection's sockets, and releases the buffer. */
  void decode(SocketFrameDecoder source, ByteBuf bytes) {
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

  /** Handles a frame from any socket, and releases its body. */
  void onFrame(SocketFrameType type, StreamId stream, ByteBuf body) throws IOException {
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
          if (!closing && socket.pendingBytes() < MAX_PENDING_BYTES_FOR_PONG) {
            outbound.writeControl(SocketFrameType.PONG);
          }
        }
        case PONG -> outbound.roundTripProbe.onPong();
        case ADD_STRIPES -> stripeSet.growTo(body.readIntLE());
        case REFUSAL ->
            end(CloseReason.DENIED, ClientHandshake.describeDenial(transport.settings.trust()));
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
      outbound.writeControl(SocketFrameType.CREDIT, stream, credit);
    }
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

  /**
   * Waits for all sockets to close, because the others may still hold the last messages of a peer
   * that has exited.
   */
  void onSocketClosed() {
    socketLost = true;
    if (!socket.channel.isActive() && !stripeSet.isAnyActive()) {
      end(CloseReason.BROKEN, lossReason);
    }
  }

  void resetRateEstimate() {
    socket.resetRateEstimate();
    stripeSet.openStripes().forEach(stripe -> stripe.socket.resetRateEstimate());
  }

  boolean hasEnded() {
    return ended;
  }

  void end(CloseReason closeReason, String reason) {
    if (ended) {
      return;
    }
    ended = true;
    outbound.discard();

    reassemblers.all().forEach(MessageReassembler::discard);
    stripeSet.discard();
    firstSocket.discard();
    if (listener != null) {
      listener.closed(closeReason, reason);
    }
    transport.connectionsByToken.remove(token);
    transport.checkDrained();
  }
}
