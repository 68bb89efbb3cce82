package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.StreamId;
import io.gradwire.transport.internal.emulator.EmulatedLink;
import io.gradwire.transport.internal.emulator.ShapedStream;
import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import java.io.IOException;
import java.net.ProtocolException;
import org.jspecify.annotations.Nullable;

/**
 * Reads the frames of one socket of a {@link ChannelConnection}. That is either its first socket,
 * or a stripe, which carries only the fragments of large messages.
 */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to this handler.
final class SocketReader extends ChannelInboundHandlerAdapter
    implements SocketFrameDecoder.Receiver {
  /** Frequent enough that no NAT or relay drops an idle stripe. */
  private static final long KEEP_ALIVE_MS = 20_000;

  final MeteredSocket socket;
  private final ChannelConnection connection;
  private final boolean isStripe;
  private final SocketFrameDecoder decoder;
  private final ShapedStream inbound;
  private long bytesInEmulator;
  private long sinceKeepAliveMs;

  @SuppressWarnings("NullAway") // Nothing calls back during construction.
  SocketReader(
      TransportContext transport,
      ChannelConnection connection,
      MeteredSocket socket,
      boolean isStripe,
      @Nullable EmulatedLink link) {
    this.connection = connection;
    this.socket = socket;
    this.isStripe = isStripe;
    decoder = new SocketFrameDecoder(this, transport::allocate, false);
    inbound =
        link == null ? ShapedStream.direct(this::decode) : link.down().newStream(this::decode);
    if (link == null && !isStripe) {
      socket.readDirectlyInto(decoder);
    }
  }

  void tick(long tickMs) {
    // Reset the low watermark, because bytes below it also show that the peer is alive.
    socket.setExpectedBytes(0);
    sinceKeepAliveMs += tickMs;
    if (isStripe && sinceKeepAliveMs >= KEEP_ALIVE_MS) {
      sinceKeepAliveMs = 0;
      socket.channel.writeAndFlush(socket.allocateFrame(SocketFrameType.HEARTBEAT, 0));
    }
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    ByteBuf bytes = (ByteBuf) message;
    if (connection.hasEnded()) {
      bytes.release();
      return;
    }
    bytesInEmulator += bytes.readableBytes();
    inbound.push(bytes);
    // Flow control keeps a correct peer far below this limit, which bounds the emulator's memory.
    if (bytesInEmulator
        > (StreamId.ALL.size() + 1) * connection.flowControls.get(StreamId.MAIN).maxUnconsumed()) {
      connection.end(CloseReason.DROPPED, "sent more than its window allows");
    }
  }

  @Override
  public void channelReadComplete(ChannelHandlerContext context) {
    if (!isStripe) {
      inbound.flush();
      // While the emulator holds bytes, the decoder's count of missing bytes is too high.
      socket.setExpectedBytes(bytesInEmulator == 0 ? decoder.missingBytes() : 0);
    }
  }

  private void decode(ByteBuf bytes) {
    bytesInEmulator -= bytes.readableBytes();
    connection.decode(decoder, bytes);
  }

  @Override
  public void onHeader(SocketFrameType type, StreamId stream, int length) throws IOException {
    if (isStripe && type != SocketFrameType.FRAGMENT && type != SocketFrameType.HEARTBEAT) {
      throw new ProtocolException("sent a " + type + " frame on a stripe");
    }
    if (type.isHandshake() && type != SocketFrameType.REFUSAL) {
      throw new ProtocolException("sent a " + type + " frame out of turn");
    }
    if (type == SocketFrameType.MESSAGE) {
      connection.reassemblers.get(stream).admit(length);
    }
  }

  @Override
  public void onFrame(SocketFrameType type, StreamId stream, ByteBuf body) throws IOException {
    connection.onFrame(type, stream, body);
  }

  @Override
  public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
    connection.onSocketError(socket, cause);
  }

  @Override
  public void channelInactive(ChannelHandlerContext context) {
    inbound.whenDrained(connection::onSocketClosed);
  }

  void discard() {
    inbound.discard();
    decoder.discard();
    socket.closeImmediately();
  }
}
