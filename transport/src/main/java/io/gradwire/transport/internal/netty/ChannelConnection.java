package io.gradwire.transport.internal.netty;

import static java.util.Objects.requireNonNull;

import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.Quantities;
import io.gradwire.transport.internal.Site;
import io.gradwire.transport.internal.wan.EmulatedLink;
import io.gradwire.transport.internal.wan.Lane;
import io.netty.buffer.ByteBuf;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ProtocolException;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A connection on a channel. The methods of {@link Connection} hand work to the transport's thread,
 * and all else runs there.
 *
 * <pre>
 * send -> outflow -> channel -> inbound lane -> deframer -> listener
 * </pre>
 */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to this handler.
final class ChannelConnection extends ChannelInboundHandlerAdapter
    implements Connection, Deframer.Receiver {
  private static final Logger LOG = LoggerFactory.getLogger(ChannelConnection.class);

  private final NettyTransport transport;
  private final Channel channel;
  private final Opening opening;
  private final Windows windows;
  private final Pulse pulse;
  private final Outflow outflow;
  private final LowWater lowWater;
  private final Deframer deframer;

  private volatile InetSocketAddress local = new InetSocketAddress(0);
  private volatile InetSocketAddress remote = new InetSocketAddress(0);
  private volatile boolean ended;

  private Lane inbound = Lane.direct(this::decode);

  /** Null until the handshake has succeeded. */
  private @Nullable Listener listener;

  private boolean leaving;
  private boolean stalled;
  private boolean turnedAway;
  private long inboundBytes;
  private String lossReason = "lost its connection; it may have crashed or been killed";

  ChannelConnection(NettyTransport transport, Channel channel, Opening opening) {
    this.transport = transport;
    this.channel = channel;
    this.opening = opening;
    windows = new Windows(transport.windowBytes(opening));
    pulse = new Pulse(transport.settings().peerTimeout());
    outflow = new Outflow(transport, channel, windows, pulse, this::wakeSender);
    lowWater = new LowWater(channel);
    deframer = new Deframer(this, transport::allocate);
  }

  /**
   * Chooses the lanes, once. A worker in a site can do so only after the peer has named its own.
   */
  private void route(String peerSite) {
    EmulatedLink link = transport.linkTo(peerSite);
    if (link != null) {
      outflow.routeOver(link);
      inbound = link.down().lane(this::decode);
    }
  }

  @Override
  public boolean isWritable() {
    return windows.isWritable();
  }

  @Override
  public void send(ByteBuf message) {
    int length = message.readableBytes();
    if (length > MAX_MESSAGE_BYTES) {
      message.release();
      throw new IllegalArgumentException(
          "a message of " + length + " bytes is over the limit of " + MAX_MESSAGE_BYTES);
    }
    outflow.offer(message);
    if (ended) {
      outflow.discardMessages();
    }
  }

  @Override
  public void flush() {
    if (outflow.hasMessages()) {
      run(this::writeOutbox);
    }
  }

  @Override
  public void close() {
    run(this::leave);
  }

  @Override
  public void abort() {
    run(() -> end(Ending.BROKEN, "was hung up on"));
  }

  @Override
  public InetSocketAddress localAddress() {
    return local;
  }

  @Override
  public InetSocketAddress remoteAddress() {
    return remote;
  }

  private void run(Runnable task) {
    transport.execute(() -> guarded(task));
  }

  private void guarded(Runnable task) {
    try {
      if (!ended) {
        task.run();
      }
    } catch (RuntimeException | OutOfMemoryError e) {
      fail(e);
    }
  }

  private void writeOutbox() {
    if (!leaving) {
      outflow.writeMessages();
    }
  }

  /**
   * Leaves it to the peer to close the socket. Closing first, with the peer's bytes still unread,
   * would reset the connection and could destroy our last message on its way.
   */
  private void leave() {
    if (listener == null) {
      abandon();
    } else if (!leaving) {
      writeOutbox();
      leaving = true;
      outflow.writeEmpty(FrameType.BYE);
    }
  }

  private void wakeSender() {
    if (listener != null && !ended && windows.shouldWakeSender()) {
      listener.writable();
    }
  }

  @Override
  public void channelActive(ChannelHandlerContext context) {
    local = transport.address(channel.localAddress());
    remote = transport.address(channel.remoteAddress());

    if (!transport.settings().site().isNamed()) {
      route("");
    }
    transport.opened(this);
    scheduleTick();
    if (opening instanceof Opening.Dialled dialled) {
      guarded(() -> outflow.writeHello(dialled.greeting()));
    }
  }

  private void scheduleTick() {
    transport.schedule(TimeUnit.MILLISECONDS.toNanos(pulse.tickMs()), () -> guarded(this::tick));
  }

  private void tick() {
    // Bytes below the mark are signs of life too.
    lowWater.expect(0);
    pulse.tick();
    if (pulse.isPeerSilent()) {
      end(
          Ending.SILENT,
          "%s for %s; it is frozen or cut off, or GRADWIRE_PEER_TIMEOUT is too short for this link"
              .formatted(
                  listener == null ? "did not finish the handshake" : "sent nothing",
                  Quantities.format(transport.settings().peerTimeout())));
      return;
    }
    if (listener != null && stalled != pulse.isPeerStalled()) {
      stalled = !stalled;
      listener.stalled(stalled);
    }
    if (pulse.isHeartbeatDue() && !leaving) {
      outflow.writeEmpty(FrameType.HEARTBEAT);
    }
    scheduleTick();
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    ByteBuf bytes = (ByteBuf) message;
    if (ended) {
      bytes.release();
      return;
    }
    transport.countReceived(bytes.readableBytes());
    inboundBytes += bytes.readableBytes();
    inbound.push(bytes);
    // The windows keep an honest peer far below this. It bounds what the emulator can hold.
    if (inboundBytes > 2 * windows.maxUnconsumed()) {
      end(Ending.DROPPED, "sent more than its window allows");
    }
  }

  @Override
  public void channelReadComplete(ChannelHandlerContext context) {
    inbound.flush();
    // While the emulator holds bytes, the deframer does not know what the socket still owes.
    lowWater.expect(inboundBytes == 0 ? deframer.missing() : 0);
  }

  private void decode(ByteBuf bytes) {
    inboundBytes -= bytes.readableBytes();
    // Until the handshake is done bytes do not count as life, so a trickle cannot extend it.
    if (listener != null) {
      pulse.heard();
    }
    try {
      while (bytes.isReadable() && !ended && !turnedAway) {
        deframer.advance(bytes);
      }
    } catch (IOException e) {
      if (opening instanceof Opening.Accepted && listener == null) {
        LOG.warn(
            "Dropped a connection from {}, which {}", Addresses.format(remote), e.getMessage());
      }
      end(
          e instanceof IncompatiblePeerException ? Ending.INCOMPATIBLE : Ending.DROPPED,
          Addresses.reason(e));
    } catch (RuntimeException | OutOfMemoryError e) {
      fail(e);
    } finally {
      bytes.release();
    }
  }

  @Override
  public void version(int version) throws IOException {
    if (version != Hello.VERSION) {
      turnAway(
          "speaks protocol version %s and this worker speaks version %d; run the same gradwire everywhere"
              .formatted(Integer.toUnsignedString(version), Hello.VERSION));
    }
  }

  @Override
  public void announce(FrameType type, int length) throws IOException {
    if ((type == FrameType.HELLO) != (listener == null)) {
      throw new ProtocolException("sent a " + type + " frame out of turn");
    }
    if (type == FrameType.MESSAGE && !windows.admit(length)) {
      throw new ProtocolException("sent more than its window allows");
    }
  }

  @Override
  public void frame(FrameType type, ByteBuf body) throws IOException {
    if (type == FrameType.MESSAGE) {
      int length = body.readableBytes();
      requireNonNull(listener).received(new Parcel(body, () -> consumed(length)));
      return;
    }
    try {
      switch (type) {
        case HELLO -> greet(Hello.read(body));
        case CREDIT -> {
          windows.grant(body.readUnsignedIntLE());
          wakeSender();
        }
        case BYE -> end(Ending.GOODBYE, "closed its connection");
        default -> {}
      }
    } finally {
      body.release();
    }
  }

  private void consumed(int length) {
    if (windows.consume(length)) {
      run(
          () -> {
            int credit = windows.takeCredit();
            if (!leaving) {
              outflow.writeCredit(credit);
            }
          });
    }
  }

  private void greet(Hello hello) throws IOException {
    String job = transport.settings().job();
    boolean onlooker =
        opening instanceof Opening.Accepted accepted
            ? hello.job().isEmpty() && accepted.acceptor().isOpenToAll(hello.greeting())
            : job.isEmpty();
    if (!hello.job().equals(job) && !onlooker) {
      turnAway(
          "belongs to job \"%s\" and this worker to job \"%s\"; set the same GRADWIRE_JOB on all ranks, and give each job its own port"
              .formatted(hello.job(), job));
      return;
    }
    Site site = transport.settings().site();
    outflow.setCrossesSites(!hello.site().isEmpty() && !site.holds(hello.site()));
    if (site.isNamed()) {
      route(hello.site());
    }
    windows.grant(hello.windowBytes());
    pulse.beatEvery(hello.heartbeatMs());
    pulse.heard();
    if (opening instanceof Opening.Dialled dialled) {
      listener = dialled.listener();
      listener.opened(this);
    } else if (opening instanceof Opening.Accepted accepted) {
      outflow.writeHello(new byte[0]);
      listener = accepted.acceptor().accepted(this, hello.greeting());
    }
  }

  /** An acceptor still answers, so that the dialler can name both sides too, and then hang up. */
  private void turnAway(String reason) throws IncompatiblePeerException {
    if (!(opening instanceof Opening.Accepted accepted)) {
      throw new IncompatiblePeerException(reason);
    }
    turnedAway = true;
    outflow.writeHello(new byte[0]);
    accepted.acceptor().refused("a worker at " + Addresses.format(remote) + " " + reason);
  }

  @Override
  public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
    if (cause instanceof IOException) {
      lossReason =
          "lost its connection ("
              + Addresses.reason(cause)
              + "); it may have crashed or been killed";
      channel.close();
    } else {
      fail(cause);
    }
  }

  @Override
  public void channelInactive(ChannelHandlerContext context) {
    inbound.afterAll(() -> end(Ending.BROKEN, lossReason));
  }

  private void fail(Throwable cause) {
    LOG.debug("The connection to {} failed", remote, cause);
    end(Ending.DROPPED, "was dropped by this worker: " + transport.explain(cause));
  }

  void forgetRate() {
    outflow.forgetRate();
  }

  void abandon() {
    end(Ending.DROPPED, "was not waited for");
  }

  private void end(Ending ending, String reason) {
    if (ended) {
      return;
    }
    ended = true;
    outflow.discard();
    inbound.discard();
    deframer.discard();

    channel.close();
    if (listener != null) {
      listener.closed(ending, reason);
    } else if (opening instanceof Opening.Dialled dialled) {
      dialled.listener().closed(ending, reason);
    }
    transport.ended(this);
  }
}
