package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.pacing.ConnectionPacer;
import io.gradwire.transport.internal.trust.PeerCredential;
import io.netty.buffer.ByteBuf;
import io.netty.channel.Channel;
import io.netty.channel.ChannelDuplexHandler;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelPromise;
import java.net.InetSocketAddress;
import java.net.ProtocolException;
import java.net.SocketAddress;
import java.util.function.IntConsumer;

/**
 * One connected socket. It is the first handler in the pipeline, below TLS, so it counts, paces and
 * limits the bytes that actually cross the network.
 */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to its handlers.
final class MeteredSocket extends ChannelDuplexHandler {
  /** How much a peer may send before the handshake completes. A correct peer needs under 4 KiB. */
  static final int MAX_HANDSHAKE_BYTES = 16 * 1024;

  final Channel channel;
  final InetSocketAddress remote;

  /** The name of the relay in use, or empty for a direct socket. */
  final String relay;

  final LinuxSocketControl socketControl;
  private final ReadBufferAllocator readAllocator = new ReadBufferAllocator();
  private final TransportContext transport;
  private final CongestionControlSwitch congestionControl;
  private final ConnectionPacer.Flow flow;

  private PeerCredential peer = PeerCredential.NONE;
  private long receiveAllowance = MAX_HANDSHAKE_BYTES;
  private int firstByte = -1;
  private int pendingBytes;

  private MeteredSocket(TransportContext transport, Channel channel, String relay) {
    this.transport = transport;
    this.channel = channel;
    this.relay = relay;
    SocketAddress address = channel.remoteAddress();
    remote =
        address == null
            ? new InetSocketAddress(0)
            : transport.channelProvider.fromChannelAddress(address);
    // Loopback needs no pacing, and BBR's timers would cost a fifth of a large call's time.
    String deferredBbr =
        remote.getAddress().isLoopbackAddress() ? null : transport.channelProvider.deferredBbr;
    congestionControl = new CongestionControlSwitch(channel, deferredBbr);
    socketControl = new LinuxSocketControl(channel, congestionControl.usesBbrForLargeTransfers());
    flow = transport.pacer.newFlow(socketControl);
  }

  static MeteredSocket install(TransportContext transport, Channel channel, String relay) {
    MeteredSocket socket = new MeteredSocket(transport, channel, relay);
    channel.config().setRecvByteBufAllocator(socket.readAllocator);
    channel.pipeline().addFirst(socket);
    return socket;
  }

  PeerCredential peer() {
    return peer;
  }

  void setPeer(PeerCredential credential) {
    peer = credential;
  }

  void liftHandshakeLimit() {
    receiveAllowance = Long.MAX_VALUE;
  }

  /** Returns the first byte received, or -1 if there is none yet. */
  int firstByte() {
    return firstByte;
  }

  /** Returns the bytes passed to {@link #send} that the kernel has not accepted yet. */
  int pendingBytes() {
    return pendingBytes;
  }

  /**
   * Writes a buffer and takes ownership of it. The callback receives its size when the write
   * completes or fails.
   */
  void send(ByteBuf bytes, IntConsumer onWritten) {
    int count = bytes.readableBytes();
    pendingBytes += count;
    transport.loop.countUnwritten(count);
    channel
        .write(bytes)
        .addListener(
            written -> {
              pendingBytes -= count;
              transport.loop.countUnwritten(-count);
              onWritten.accept(count);
            });
  }

  /** Allocates a buffer for a small frame, and writes the frame header. */
  ByteBuf allocateFrame(SocketFrameType type, int length) {
    return transport.allocate(Connection.FRAMING_BYTES + length).writeIntLE(type.header(length));
  }

  /**
   * Declares that this decoder consumes each read immediately. Without TLS, reads can then go
   * directly into its buffers.
   */
  void readDirectlyInto(SocketFrameDecoder reader) {
    if (peer.equals(PeerCredential.NONE)) {
      readAllocator.readDirectlyInto(reader);
    }
  }

  /**
   * Declares that the reader cannot make progress with fewer bytes than this. TLS may already hold
   * one record of them.
   */
  void setExpectedBytes(int bytes) {
    socketControl.setExpectedBytes(
        peer.equals(PeerCredential.NONE) ? bytes : bytes - TlsContext.MAX_RECORD_BYTES);
  }

  void resetRateEstimate() {
    congestionControl.restart();
  }

  /** Closes the socket below TLS, which would otherwise wait to send its close_notify. */
  void closeImmediately() {
    ChannelHandlerContext context = channel.pipeline().context(this);
    if (context != null) {
      context.close();
    }
  }

  @Override
  public void write(ChannelHandlerContext context, Object message, ChannelPromise promise) {
    int count = ((ByteBuf) message).readableBytes();
    transport.sent.addAndGet(count);
    congestionControl.beforeWrite(count);
    flow.onWrite(count);
    context.write(message, promise);
  }

  @Override
  public void flush(ChannelHandlerContext context) {
    congestionControl.onFlush();
    context.flush();
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    ByteBuf bytes = (ByteBuf) message;
    transport.received.addAndGet(bytes.readableBytes());
    if (firstByte < 0 && bytes.isReadable()) {
      firstByte = bytes.getUnsignedByte(bytes.readerIndex());
    }
    // One read may hold the end of the handshake and the first messages, so split it at the limit.
    if (bytes.readableBytes() > receiveAllowance && receiveAllowance > 0) {
      forward(context, bytes.readRetainedSlice((int) receiveAllowance));
    }
    if (bytes.readableBytes() <= receiveAllowance) {
      forward(context, bytes);
    } else {
      bytes.release();
      context.fireExceptionCaught(new ProtocolException("sent too much before its handshake"));
    }
  }

  private void forward(ChannelHandlerContext context, ByteBuf bytes) {
    receiveAllowance -= bytes.readableBytes();
    context.fireChannelRead(bytes);
  }
}
