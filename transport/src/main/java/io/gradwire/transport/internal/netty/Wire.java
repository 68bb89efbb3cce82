package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.pacing.Pacer;
import io.gradwire.transport.internal.trust.Credential;
import io.netty.buffer.ByteBuf;
import io.netty.channel.Channel;
import io.netty.channel.ChannelDuplexHandler;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelPromise;
import java.net.InetSocketAddress;
import java.net.ProtocolException;
import java.util.function.IntConsumer;

/**
 * One connected socket. As the first handler it lies below TLS, and so counts, paces and limits the
 * bytes that really cross.
 */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to its handlers.
final class Wire extends ChannelDuplexHandler {
  /** What a peer may send until the handshake is done. An honest one needs under 4 KiB. */
  static final int MAX_STRANGER_BYTES = 16 * 1024;

  final Channel channel;
  final InetSocketAddress remote;

  /** The relay that it goes through, or nothing. */
  final String relay;

  final TcpValve valve;
  private final ReadBuffers reads = new ReadBuffers();
  private final NettyTransport transport;
  private final FirstWindow firstWindow;
  private final Pacer.Flow flow;
  private final LowWater lowWater;
  private Credential peer = Credential.NONE;
  private long allowance = MAX_STRANGER_BYTES;
  private int firstByte = -1;
  private int pending;

  private Wire(NettyTransport transport, Channel channel, String relay) {
    this.transport = transport;
    this.channel = channel;
    this.relay = relay;
    remote = transport.address(channel.remoteAddress());
    // On loopback there is nothing to pace for, and BBR's timers cost a fifth of a large call.
    String setAside =
        remote.getAddress().isLoopbackAddress() ? null : transport.medium().pacingSetAside();
    firstWindow = new FirstWindow(channel, setAside);
    valve = new TcpValve(channel, firstWindow.endsInBbr());
    flow = transport.pacer().flow(valve);
    lowWater = new LowWater(channel);
  }

  static Wire on(NettyTransport transport, Channel channel, String relay) {
    Wire wire = new Wire(transport, channel, relay);
    channel.config().setRecvByteBufAllocator(wire.reads);
    channel.pipeline().addFirst(wire);
    return wire;
  }

  Credential peer() {
    return peer;
  }

  void identify(Credential proved) {
    peer = proved;
  }

  /** Ends the limit on what it may send. */
  void admit() {
    allowance = Long.MAX_VALUE;
  }

  /** The first byte that came, or -1. */
  int firstByte() {
    return firstByte;
  }

  /** The bytes of {@link #send} that the system has not taken yet. */
  int pending() {
    return pending;
  }

  /** Takes over a buffer. {@code taken} gets its size when the system has it, or never will. */
  void send(ByteBuf bytes, IntConsumer taken) {
    int count = bytes.readableBytes();
    pending += count;
    transport.loop().countUnwritten(count);
    channel
        .write(bytes)
        .addListener(
            written -> {
              pending -= count;
              transport.loop().countUnwritten(-count);
              taken.accept(count);
            });
  }

  /** A buffer that starts with the header of a small frame. */
  ByteBuf frame(FrameType type, int length) {
    return transport.allocate(Connection.FRAMING_BYTES + length).writeIntLE(type.header(length));
  }

  /**
   * Says that this deframer takes each read at once, which without TLS lets it lend its buffers.
   */
  void feed(Deframer reader) {
    if (peer.equals(Credential.NONE)) {
      reads.feed(reader);
    }
  }

  /** Says that nothing can be done with fewer bytes than this. TLS may hold a record of them. */
  void expect(int bytes) {
    lowWater.expect(peer.equals(Credential.NONE) ? bytes : bytes - Tls.MAX_RECORD_BYTES);
  }

  void forgetRate() {
    firstWindow.restart();
  }

  /** Closes below TLS, which would wait to send a goodbye of its own. */
  void hangUp() {
    ChannelHandlerContext own = channel.pipeline().context(this);
    if (own != null) {
      own.close();
    }
  }

  @Override
  public void write(ChannelHandlerContext context, Object message, ChannelPromise promise) {
    int count = ((ByteBuf) message).readableBytes();
    transport.countSent(count);
    firstWindow.writing(count);
    flow.wrote(count);
    context.write(message, promise);
  }

  @Override
  public void flush(ChannelHandlerContext context) {
    firstWindow.flushed();
    context.flush();
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    ByteBuf bytes = (ByteBuf) message;
    transport.countReceived(bytes.readableBytes());
    if (firstByte < 0 && bytes.isReadable()) {
      firstByte = bytes.getUnsignedByte(bytes.readerIndex());
    }
    // One read may hold the end of the handshake and the first messages, so it goes in two parts.
    if (bytes.readableBytes() > allowance && allowance > 0) {
      pass(context, bytes.readRetainedSlice((int) allowance));
    }
    if (bytes.readableBytes() <= allowance) {
      pass(context, bytes);
    } else {
      bytes.release();
      context.fireExceptionCaught(new ProtocolException("sent too much before its handshake"));
    }
  }

  private void pass(ChannelHandlerContext context, ByteBuf bytes) {
    allowance -= bytes.readableBytes();
    context.fireChannelRead(bytes);
  }
}
