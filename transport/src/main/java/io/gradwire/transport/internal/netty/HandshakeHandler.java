package io.gradwire.transport.internal.netty;

import static java.util.Objects.requireNonNull;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.StreamId;
import io.gradwire.transport.internal.UnitParser;
import io.gradwire.transport.internal.relay.SocketRoute;
import io.gradwire.transport.internal.trust.PeerRole;
import io.gradwire.transport.internal.trust.SessionCertificate;
import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandler;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.handler.ssl.SslHandler;
import io.netty.handler.ssl.SslHandshakeCompletionEvent;
import java.io.IOException;
import java.net.ProtocolException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Locale;
import java.util.Queue;
import java.util.function.Function;
import javax.net.ssl.SSLException;
import org.jspecify.annotations.Nullable;

/**
 * Handles a socket from its first byte until it becomes a connection or a stripe: TLS, the check of
 * the peer's key, and the first frame in each direction. Nothing that the peer sends is parsed
 * before its key is accepted.
 */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to this handler.
abstract sealed class HandshakeHandler extends ChannelInboundHandlerAdapter
    implements SocketFrameDecoder.Receiver permits ServerHandshake, ClientHandshake {
  final TransportContext transport;
  final MeteredSocket socket;

  /** Bytes that have been received but not yet parsed. */
  final Queue<ByteBuf> buffered = new ArrayDeque<>();

  private final Duration timeout;
  private final SocketFrameDecoder decoder;
  private @Nullable SslHandler tls;
  private boolean reading;
  private boolean finished;
  private long waitedMs;

  HandshakeHandler(TransportContext transport, MeteredSocket socket, Duration timeout) {
    this.transport = transport;
    this.socket = socket;
    this.timeout = timeout;
    decoder = new SocketFrameDecoder(this, transport::allocate, true);
  }

  /** Called once the peer has proved which key it holds. */
  abstract void onAuthenticated();

  /** Handles the peer's first frame. The caller releases the body. */
  abstract void onFirstFrame(SocketFrameType type, ByteBuf body) throws IOException;

  abstract void onFailure(CloseReason closeReason, String reason);

  final void startTls(boolean isClient) {
    tls = requireNonNull(transport.tls).newHandler(isClient, socket.channel.alloc());
    socket.channel.pipeline().addBefore(socket.channel.pipeline().context(this).name(), null, tls);
  }

  final void send(ByteBuf bytes) {
    socket.channel.writeAndFlush(bytes);
  }

  final long waitedMs() {
    return waitedMs;
  }

  /**
   * Advances the timeout. It counts ticks, not elapsed time, so a pause of this JVM is not blamed
   * on the peer.
   */
  void tick(long tickMs) {
    waitedMs += tickMs;
    if (waitedMs > timeout.toMillis()) {
      fail(
          CloseReason.SILENT,
          String.format(
              Locale.ROOT,
              "did not finish the handshake for %s; it is frozen or cut off, or"
                  + " GRADWIRE_PEER_TIMEOUT is too short for this link",
              UnitParser.format(timeout)));
    }
  }

  @Override
  public final void userEventTriggered(ChannelHandlerContext context, Object event)
      throws SSLException {
    if (event instanceof SslHandshakeCompletionEvent done && !finished) {
      if (done.isSuccess()) {
        socket.setPeer(
            SessionCertificate.credentialOf(
                requireNonNull(tls).engine().getSession().getPeerCertificates()));
        onAuthenticated();
      } else if (done.cause() instanceof SSLException) {
        exceptionCaught(context, done.cause());
      }
    }
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    if (finished) {
      ((ByteBuf) message).release();
    } else {
      buffered.add((ByteBuf) message);
      readBuffered();
    }
  }

  final void setReading(boolean enabled) {
    reading = enabled;
    readBuffered();
  }

  private void readBuffered() {
    try {
      while (reading && !finished && !buffered.isEmpty()) {
        if (buffered.element().isReadable()) {
          decoder.advance(buffered.element());
        } else {
          buffered.remove().release();
        }
      }
    } catch (IOException | RuntimeException | OutOfMemoryError e) {
      fail(
          e instanceof IncompatiblePeerException ? CloseReason.INCOMPATIBLE : CloseReason.DROPPED,
          e instanceof IOException ? ErrorText.reason(e) : transport.describeLocalFailure(e));
    }
  }

  @Override
  public final void onHeader(SocketFrameType type, StreamId stream, int length) throws IOException {
    if (!type.isHandshake()) {
      throw new ProtocolException("sent a " + type + " frame out of turn");
    }
  }

  @Override
  public final void onFrame(SocketFrameType type, StreamId stream, ByteBuf body)
      throws IOException {
    try {
      onFirstFrame(type, body);
    } finally {
      body.release();
    }
  }

  /**
   * Replaces this handler with a new connection. {@link ChannelConnection} describes the
   * parameters.
   */
  final void becomeConnection(
      Hello localHello,
      Hello peerHello,
      @Nullable SocketRoute route,
      @Nullable PeerRole listedRole,
      Function<Connection, Connection.Listener> listenerFactory) {
    ChannelConnection connection =
        new ChannelConnection(transport, socket, localHello, peerHello, route, listedRole);
    replaceWith(connection.firstSocket, () -> connection.start(listenerFactory));
  }

  /**
   * Replaces this handler with the next one, runs {@code start}, and then passes on the bytes that
   * are already buffered.
   */
  final void replaceWith(ChannelHandler next, Runnable start) {
    ChannelHandlerContext context = socket.channel.pipeline().context(this);
    finish();
    socket.liftHandshakeLimit();
    socket.channel.pipeline().replace(this, null, next);
    start.run();
    while (!buffered.isEmpty()) {
      context.fireChannelRead(buffered.remove());
    }
    context.fireChannelReadComplete();
  }

  @Override
  public final void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
    Throwable root = cause.getCause() instanceof SSLException ? cause.getCause() : cause;
    // Netty reports a socket that breaks during the handshake as a TLS error.
    if (root instanceof SSLException
        && root.getCause() instanceof IOException broken
        && !(broken instanceof SSLException)) {
      fail(CloseReason.BROKEN, ChannelConnection.describeLoss(broken));
    } else if (root instanceof SSLException && socket.firstByte() < 0) {
      fail(CloseReason.BROKEN, ChannelConnection.CONNECTION_LOST);
    } else if (root instanceof SSLException) {
      fail(CloseReason.INCOMPATIBLE, describeTlsFailure(root));
    } else if (root instanceof ProtocolException) {
      fail(CloseReason.DROPPED, ErrorText.reason(root));
    } else if (root instanceof IOException) {
      fail(CloseReason.BROKEN, ChannelConnection.describeLoss(root));
    } else {
      fail(CloseReason.DROPPED, transport.describeLocalFailure(root));
    }
  }

  private String describeTlsFailure(Throwable cause) {
    return switch (socket.firstByte()) {
      case TlsContext.HANDSHAKE, TlsContext.ALERT ->
          String.format(
              Locale.ROOT,
              "failed the TLS handshake (%s); check the address and the port",
              ErrorText.reason(cause));
      case 'G' -> "has no secret or key; set the same GRADWIRE_SECRET everywhere";
      default -> SocketFrameDecoder.WRONG_PROTOCOL;
    };
  }

  @Override
  public final void channelInactive(ChannelHandlerContext context) {
    fail(CloseReason.BROKEN, ChannelConnection.CONNECTION_LOST);
  }

  final void fail(CloseReason closeReason, String reason) {
    if (!finished) {
      finish();
      buffered.forEach(ByteBuf::release);
      buffered.clear();
      decoder.discard();
      // Close later, so that TLS can first send the end of its handshake, or its alert.
      transport.execute(socket::closeImmediately);
      onFailure(closeReason, reason);
    }
  }

  private void finish() {
    finished = true;
    transport.handshakeLimiter.remove(this);
  }
}
