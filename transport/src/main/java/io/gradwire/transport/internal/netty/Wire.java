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

/** One connected socket. It is the first handler in the pipeline, below TLS, so it counts, paces and limits the bytes that actually cross the network. */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to its handlers.
final class Wire extends ChannelDuplexHandler {
  /** How much a peer may send before the handshake completes. A correct peer needs under 4 KiB. */
  static final int MAX_STRANGER_BYTES = 16 * 1024;

  final Channel channel;
  final InetSocketAddress remote;

  /** The name of the relay in use, or empty for a direct socket. */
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
    // Loopback needs no pacing, and BBR's timers would cost a fifth of a large call's time.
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

  void admit() {
    allowance = Long.MAX_VALUE;
  }

  /** Returns the first byte received, or -1 if there is none yet. */
  int firstByte() {
    return firstByte;
  }

  /** Returns the bytes passed to {@link #send} that the kernel has not accepted yet. */
  int pending() {
    return pending;
  }

  /** Writes a buffer and takes ownership of it. The callback receives its size when the write completes or fails. */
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

  /** Allocates a buffer for a small frame, and writes the frame header. */
  ByteBuf frame(FrameType type, int length) {
    return transport.allocate(Connection.FRAMING_BYTES + length).writeIntLE(type.header(length));
  }

  /** Declares that this deframer consumes each read immediately. Without TLS, reads can then go directly into its buffers. */
  void feed(Deframer reader) {
    if (peer.equals(Credential.NONE)) {
      reads.feed(reader);
    }
  }

  /** Declares that the reader cannot make progress with fewer bytes than this. TLS may already hold one record of them. */
  void expect(int bytes) {
    lowWater.expect(peer.equals(Credential.NONE) ? bytes : bytes - Tls.MAX_RECORD_BYTES);
  }

  void forgetRate() {
    firstWindow.restart();
  }

  /** Closes the socket below TLS, which would otherwise wait to send its close_notify. */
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
    // One read may hold the end of the handshake and the first messages, so split it at the limit.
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
