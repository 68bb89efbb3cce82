package io.gradwire.transport.internal.netty;

import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import java.io.IOException;
import java.net.ProtocolException;

/** Handles a stripe: an additional socket of a connection, which carries fragments of large messages in both directions. */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to this handler.
final class Stripe extends ChannelInboundHandlerAdapter implements Deframer.Receiver {
  /** Frequent enough that no NAT or relay drops an idle stripe. */
  private static final long KEEP_ALIVE_MS = 20_000;

  final Wire wire;
  private final ChannelConnection connection;
  private final Deframer deframer;
  private boolean inPiece;
  private long sinceBeatMs;

  Stripe(NettyTransport transport, ChannelConnection connection, Wire wire) {
    this.connection = connection;
    this.wire = wire;
    deframer = new Deframer(this, transport::allocate, false);
  }

  /** Returns the preamble and first frame that each side sends on a new stripe. */
  static ByteBuf greeting(NettyTransport transport, long token) {
    return Hello.begin(transport.allocate(Long.SIZE), FrameType.STRIPE, Long.BYTES)
        .writeLongLE(token);
  }

  void tick(long tickMs) {
    wire.expect(0);
    sinceBeatMs += tickMs;
    if (sinceBeatMs >= KEEP_ALIVE_MS) {
      sinceBeatMs = 0;
      wire.channel.writeAndFlush(wire.frame(FrameType.HEARTBEAT, 0));
    }
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    connection.decode(deframer, (ByteBuf) message);
    if (inPiece) {
      connection.stripes().heard();
    }
  }

  @Override
  public void announce(FrameType type, int length) throws IOException {
    inPiece = type == FrameType.PIECE;
    if (!inPiece && type != FrameType.HEARTBEAT) {
      throw new ProtocolException("sent a " + type + " frame on a stripe");
    }
  }

  @Override
  public void frame(FrameType type, ByteBuf body) throws IOException {
    connection.frame(type, body);
  }

  @Override
  public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
    connection.troubled(wire, cause);
  }

  @Override
  public void channelInactive(ChannelHandlerContext context) {
    connection.lostSocket();
  }

  void discard() {
    deframer.discard();
    wire.hangUp();
  }
}
