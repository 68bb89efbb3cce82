package io.gradwire.transport.internal.netty;

import static java.util.Objects.requireNonNull;

import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Quantities;
import io.gradwire.transport.internal.trust.Passport;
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
import javax.net.ssl.SSLException;
import org.jspecify.annotations.Nullable;

/** Handles a socket from its first byte until it becomes a connection or a stripe: TLS, the check of the peer's key, and the first frame in each direction. Nothing that the peer sends is parsed before its key is accepted. */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to this handler.
abstract sealed class Opening extends ChannelInboundHandlerAdapter implements Deframer.Receiver
    permits Incoming, Outgoing {
  final NettyTransport transport;
  final Wire wire;

  /** Bytes that have been received but not yet parsed. */
  final Queue<ByteBuf> held = new ArrayDeque<>();

  private final Duration deadline;
  private final Deframer deframer;
  private @Nullable SslHandler tls;
  private boolean reading;
  private boolean over;
  private long waitedMs;

  Opening(NettyTransport transport, Wire wire, Duration deadline) {
    this.transport = transport;
    this.wire = wire;
    this.deadline = deadline;
    deframer = new Deframer(this, transport::allocate, true);
  }

  /** Called once the peer has proved which key it holds. */
  abstract void identified();

  /** Handles the peer's first frame. The caller releases the body. */
  abstract void opened(FrameType type, ByteBuf body) throws IOException;

  abstract void failed(Ending ending, String reason);

  final void startTls(boolean dials) {
    tls = requireNonNull(transport.tls()).handler(dials, wire.channel.alloc());
    wire.channel.pipeline().addBefore(wire.channel.pipeline().context(this).name(), null, tls);
  }

  final void say(ByteBuf bytes) {
    wire.channel.writeAndFlush(bytes);
  }

  final long waitedMs() {
    return waitedMs;
  }

  /** Advances the timeout. It counts ticks, not elapsed time, so a pause of this JVM is not blamed on the peer. */
  void tick(long tickMs) {
    waitedMs += tickMs;
    if (waitedMs > deadline.toMillis()) {
      fail(
          Ending.SILENT,
          String.format(
              Locale.ROOT,
              "did not finish the handshake for %s; it is frozen or cut off, or"
                  + " GRADWIRE_PEER_TIMEOUT is too short for this link",
              Quantities.format(deadline)));
    }
  }

  @Override
  public final void userEventTriggered(ChannelHandlerContext context, Object event)
      throws SSLException {
    if (event instanceof SslHandshakeCompletionEvent done && !over) {
      if (done.isSuccess()) {
        wire.identify(
            Passport.holder(requireNonNull(tls).engine().getSession().getPeerCertificates()));
        identified();
      } else if (done.cause() instanceof SSLException) {
        exceptionCaught(context, done.cause());
      }
    }
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    if (over) {
      ((ByteBuf) message).release();
    } else {
      held.add((ByteBuf) message);
      readHeld();
    }
  }

  final void setReading(boolean now) {
    reading = now;
    readHeld();
  }

  private void readHeld() {
    try {
      while (reading && !over && !held.isEmpty()) {
        if (held.element().isReadable()) {
          deframer.advance(held.element());
        } else {
          held.remove().release();
        }
      }
    } catch (IOException | RuntimeException | OutOfMemoryError e) {
      fail(
          e instanceof IncompatiblePeerException ? Ending.INCOMPATIBLE : Ending.DROPPED,
          e instanceof IOException ? Addresses.reason(e) : transport.ownFailure(e));
    }
  }

  @Override
  public final void announce(FrameType type, int length) throws IOException {
    if (!type.opens()) {
      throw new ProtocolException("sent a " + type + " frame out of turn");
    }
  }

  @Override
  public final void frame(FrameType type, ByteBuf body) throws IOException {
    try {
      opened(type, body);
    } finally {
      body.release();
    }
  }

  /** Replaces this handler with the next one, runs {@code start}, and then passes on the bytes that are already buffered. */
  final void handOver(ChannelHandler next, Runnable start) {
    ChannelHandlerContext own = wire.channel.pipeline().context(this);
    finish();
    wire.admit();
    wire.channel.pipeline().replace(this, null, next);
    start.run();
    while (!held.isEmpty()) {
      own.fireChannelRead(held.remove());
    }
    own.fireChannelReadComplete();
  }

  @Override
  public final void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
    Throwable root = cause.getCause() instanceof SSLException ? cause.getCause() : cause;
    // Netty reports a socket that breaks during the handshake as a TLS error.
    if (root instanceof SSLException
        && root.getCause() instanceof IOException broken
        && !(broken instanceof SSLException)) {
      fail(Ending.BROKEN, ChannelConnection.lossFor(broken));
    } else if (root instanceof SSLException && wire.firstByte() < 0) {
      fail(Ending.BROKEN, ChannelConnection.LOSS);
    } else if (root instanceof SSLException) {
      fail(Ending.INCOMPATIBLE, tlsFailure(root));
    } else if (root instanceof ProtocolException) {
      fail(Ending.DROPPED, Addresses.reason(root));
    } else if (root instanceof IOException) {
      fail(Ending.BROKEN, ChannelConnection.lossFor(root));
    } else {
      fail(Ending.DROPPED, transport.ownFailure(root));
    }
  }

  private String tlsFailure(Throwable cause) {
    return switch (wire.firstByte()) {
      case Tls.HANDSHAKE, Tls.ALERT ->
          String.format(
              Locale.ROOT,
              "failed the TLS handshake (%s); check the address and the port",
              Addresses.reason(cause));
      case 'G' -> "has no secret or key; set the same GRADWIRE_SECRET everywhere";
      default -> Deframer.FOREIGN;
    };
  }

  @Override
  public final void channelInactive(ChannelHandlerContext context) {
    fail(Ending.BROKEN, ChannelConnection.LOSS);
  }

  final void fail(Ending ending, String reason) {
    if (!over) {
      finish();
      held.forEach(ByteBuf::release);
      held.clear();
      deframer.discard();
      // Close later, so that TLS can first send the end of its handshake, or its alert.
      transport.execute(wire::hangUp);
      failed(ending, reason);
    }
  }

  private void finish() {
    over = true;
    transport.porch().leave(this);
  }
}
