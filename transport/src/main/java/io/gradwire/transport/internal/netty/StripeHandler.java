package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import java.io.IOException;
import java.net.ProtocolException;

/**
 * Handles a stripe: an additional socket of a connection, which carries fragments of large messages
 * in both directions.
 */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to this handler.
final class StripeHandler extends ChannelInboundHandlerAdapter implements Deframer.Receiver {
  /** Frequent enough that no NAT or relay drops an idle stripe. */
  private static final long KEEP_ALIVE_MS = 20_000;

  final MeteredSocket meteredSocket;
  private final ChannelConnection connection;
  private final Deframer deframer;
  private long sinceHeartbeatMs;

  StripeHandler(
      NettyTransport transport, ChannelConnection connection, MeteredSocket meteredSocket) {
    this.connection = connection;
    this.meteredSocket = meteredSocket;
    deframer = new Deframer(this, transport::allocate, false);
  }

  /** Returns the preamble and first frame that each side sends on a new stripe. */
  static ByteBuf firstFrame(NettyTransport transport, long token) {
    return Hello.writePreamble(transport.allocate(Long.SIZE), FrameType.STRIPE, Long.BYTES)
        .writeLongLE(token);
  }

  void tick(long tickMs) {
    meteredSocket.setExpectedBytes(0);
    sinceHeartbeatMs += tickMs;
    if (sinceHeartbeatMs >= KEEP_ALIVE_MS) {
      sinceHeartbeatMs = 0;
      meteredSocket.channel.writeAndFlush(meteredSocket.allocateFrame(FrameType.HEARTBEAT, 0));
    }
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    connection.decode(deframer, (ByteBuf) message);
  }

  @Override
  public void onHeader(FrameType type, StreamId stream, int length) throws IOException {
    if (type != FrameType.FRAGMENT && type != FrameType.HEARTBEAT) {
      throw new ProtocolException("sent a " + type + " frame on a stripe");
    }
  }

  @Override
  public void onFrame(FrameType type, StreamId stream, ByteBuf body) throws IOException {
    connection.onFrame(type, stream, body);
  }

  @Override
  public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
    connection.onSocketError(meteredSocket, cause);
  }

  @Override
  public void channelInactive(ChannelHandlerContext context) {
    connection.onSocketClosed();
  }

  void discard() {
    deframer.discard();
    meteredSocket.closeImmediately();
  }
}
