package io.gradwire.transport.internal.netty;

import static java.util.Objects.requireNonNull;

import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.Quantities;
import io.gradwire.transport.internal.relay.Way;
import io.gradwire.transport.internal.wan.EmulatedLink;
import io.gradwire.transport.internal.wan.Lane;
import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ProtocolException;
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A {@link Connection} whose handshake is complete, and the Netty handler of its first socket. The
 * public methods hand their work to the transport's thread, where everything else runs.
 *
 * <pre>
 * send -> outbound queue -> sockets -> emulated link -> deframers -> reassembly -> listener
 * </pre>
 */
final class ChannelConnection extends ChannelInboundHandlerAdapter
    implements Connection, Deframer.Receiver, Outflow.Owner {
  static final String LOSS = "lost its connection; it may have crashed or been killed";
  static final String ABANDONED = "was disconnected because this worker is shutting down";

  /** Pings are not answered while this much is unsent, so a peer that never reads cannot exhaust memory. */
  private static final int MAX_UNREAD_BYTES = 32 << 20;

  /** After one socket closes, how long the others may be silent before the connection ends. */
  private static final long LAST_BYTES_MS = 250;

  private final NettyTransport transport;
  private final Wire wire;
  private final long token;
  private final BooleanSupplier allowed;
  private final Windows windows;
  private final Pulse pulse;
  private final Stripes stripes;
  private final Outflow outflow;
  private final Lane inbound;
  private final Deframer deframer;
  private final Reassembly reassembly;

  private final Runnable writing = asTask(this::writeOutbox);
  private final Runnable crediting = asTask(this::writeCredit);
  private volatile boolean ended;
  private @Nullable Listener listener;
  private boolean leaving;
  private boolean peerLeaves;
  private boolean breaking;
  private boolean stalled;
  private long inboundBytes;
  private String lossReason = LOSS;

  /**
   * Creates a connection, which does nothing until {@link #start}.
   * @param way the route by which it was dialled, or null if it was accepted
   * @param allowed whether the peer's key is still allowed
   */
  @SuppressWarnings("NullAway") // The components call back only after start().
  ChannelConnection(
      NettyTransport transport,
      Wire wire,
      Hello own,
      Hello theirs,
      @Nullable Way way,
      BooleanSupplier allowed) {
    this.transport = transport;
    this.wire = wire;
    this.allowed = allowed;
    token = own.token();
    windows = new Windows(own.windowBytes(), theirs.windowBytes());
    pulse = new Pulse(transport.settings().peerTimeout(), theirs.heartbeatMs());
    int most = Math.min(own.maxStripes(), theirs.maxStripes());
    stripes = new Stripes(transport, this, way, theirs.token(), most, this::widened);
    outflow = new Outflow(transport, wire, stripes, windows, pulse, theirs.site(), this);
    EmulatedLink link = transport.linkTo(theirs.site());
    inbound = link == null ? Lane.direct(this::arrived) : link.down().lane(this::arrived);
    deframer = new Deframer(this, transport::allocate, false);
    if (link == null) {
      wire.feed(deframer);
    }
    reassembly = new Reassembly(windows, transport::allocate, this::deliver);
  }

  /** Starts the connection. The supplier notifies the layer above, and returns its listener. */
  void start(Supplier<Listener> opener) {
    transport.opened(token, this);
    scheduleTick();
    guarded(() -> listener = opener.get());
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
      transport.execute(writing);
      transport.loop().hasten();
    }
  }

  @Override
  public void close() {
    run(this::leave);
  }

  @Override
  public void abort() {
    run(() -> end(Ending.BROKEN, "was disconnected by this worker"));
  }

  @Override
  public InetSocketAddress remoteAddress() {
    return wire.remote;
  }

  @Override
  public String key() {
    return wire.peer().key();
  }

  @Override
  public String relay() {
    return wire.relay;
  }

  Stripes stripes() {
    return stripes;
  }

  private void run(Runnable task) {
    transport.execute(asTask(task));
  }

  private Runnable asTask(Runnable step) {
    return () -> guarded(step);
  }

  @Override
  public void guarded(Runnable task) {
    try {
      if (!ended) {
        task.run();
      }
    } catch (RuntimeException | OutOfMemoryError e) {
      end(Ending.DROPPED, transport.ownFailure(e));
    }
  }

  private void writeOutbox() {
    if (!leaving) {
      outflow.writeMessages();
    }
  }

  private void widened() {
    outflow.resize();
    guarded(outflow::deal);
  }

  /** Sends BYE and lets the peer close the socket. Closing it here with received bytes still unread would reset the connection, which could discard our last message in transit. */
  private void leave() {
    if (!leaving) {
      writeOutbox();
      leaving = true;
      outflow.writeGoodbye();
    }
  }

  @Override
  public void drained() {
    if (listener != null && !ended && windows.shouldWakeSender()) {
      listener.writable();
    }
  }

  private void scheduleTick() {
    transport.schedule(TimeUnit.MILLISECONDS.toNanos(pulse.tickMs()), () -> guarded(this::tick));
  }

  private void tick() {
    // Reset the low watermark, because bytes below it also show that the peer is alive.
    wire.expect(0);
    pulse.tick();
    long owedMs = stripes.tick(pulse.tickMs(), reassembly.isOwed());
    if (!allowed.getAsBoolean()) {
      outflow.writeControl(FrameType.REFUSAL);
      end(Ending.DENIED, "has a key that was removed from the allow-list");
    } else if (breaking && (owedMs == 0 || owedMs > LAST_BYTES_MS)) {
      end(Ending.BROKEN, lossReason);
    } else if (pulse.isPeerSilent()) {
      end(
          Ending.SILENT,
          String.format(
              Locale.ROOT,
              "sent nothing for %s; it is frozen or cut off, or GRADWIRE_PEER_TIMEOUT is too short"
                  + " for this link",
              Quantities.format(transport.settings().peerTimeout())));
    } else if (pulse.isOverdue(owedMs)) {
      end(Ending.BROKEN, "is alive, but one of the connections to it has fallen silent");
    } else {
      if (stalled != pulse.isPeerStalled()) {
        stalled = !stalled;
        requireNonNull(listener).stalled(stalled);
      }
      if (pulse.isHeartbeatDue() && !leaving) {
        outflow.writeHeartbeat();
      }
      scheduleTick();
    }
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    ByteBuf bytes = (ByteBuf) message;
    if (ended) {
      bytes.release();
      return;
    }
    inboundBytes += bytes.readableBytes();
    inbound.push(bytes);
    // Flow control keeps a correct peer far below this limit, which bounds the emulator's memory.
    if (inboundBytes > 2 * windows.maxUnconsumed()) {
      end(Ending.DROPPED, "sent more than its window allows");
    }
  }

  @Override
  public void channelReadComplete(ChannelHandlerContext context) {
    inbound.flush();
    // While the emulator holds bytes, the deframer's count of missing bytes is too high.
    wire.expect(inboundBytes == 0 ? deframer.missing() : 0);
  }

  private void arrived(ByteBuf bytes) {
    inboundBytes -= bytes.readableBytes();
    if (deframer.missing() > 0) {
      stripes.heard();
    }
    decode(deframer, bytes);
  }

  /** Decodes bytes from any of the connection's sockets, and releases the buffer. */
  void decode(Deframer reader, ByteBuf bytes) {
    pulse.heard();
    try {
      while (bytes.isReadable() && !ended) {
        reader.advance(bytes);
      }
    } catch (IOException e) {
      end(Ending.DROPPED, Addresses.reason(e));
    } catch (RuntimeException | OutOfMemoryError e) {
      end(Ending.DROPPED, transport.ownFailure(e));
    } finally {
      bytes.release();
    }
  }

  @Override
  public void announce(FrameType type, int length) throws IOException {
    if (type.opens() && type != FrameType.REFUSAL) {
      throw new ProtocolException("sent a " + type + " frame out of turn");
    }
    if (type == FrameType.MESSAGE) {
      reassembly.admit(length);
    }
  }

  @Override
  public void frame(FrameType type, ByteBuf body) throws IOException {
    try {
      switch (type) {
        case MESSAGE -> reassembly.whole(body.retain());
        case PIECE -> reassembly.piece(body);
        case COUNT -> reassembly.expect(body.readIntLE());
        case CREDIT -> {
          windows.grant(body.readUnsignedIntLE());
          drained();
        }
        case PING -> {
          if (!leaving && wire.pending() < MAX_UNREAD_BYTES) {
            outflow.writeControl(FrameType.PONG);
          }
        }
        case PONG -> outflow.sounding().ponged();
        case WIDEN -> stripes.widenTo(body.readIntLE());
        case REFUSAL -> end(Ending.DENIED, Outgoing.denial(transport.settings().trust()));
        case BYE -> peerLeaves = true;
        default -> {}
      }
    } finally {
      body.release();
    }
    if (peerLeaves && !reassembly.isOwed()) {
      end(Ending.GOODBYE, "closed its connection");
    }
  }

  private void deliver(ByteBuf message) {
    int length = message.readableBytes();
    stripes.heard();
    requireNonNull(listener).received(new Parcel(message, () -> consumed(length)));
  }

  private void consumed(int length) {
    if (windows.consume(length)) {
      transport.execute(crediting);
    }
  }

  private void writeCredit() {
    int credit = windows.takeCredit();
    if (!leaving) {
      outflow.writeControl(FrameType.CREDIT, credit);
    }
  }

  @Override
  public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
    troubled(wire, cause);
  }

  /** A TLS record that fails its integrity check was corrupted in transit, so it counts as a broken socket. */
  void troubled(Wire socket, Throwable cause) {
    Throwable root = cause.getCause() instanceof IOException ? cause.getCause() : cause;
    if (root instanceof IOException) {
      lossReason = lossFor(root);
      socket.hangUp();
    } else {
      end(Ending.DROPPED, transport.ownFailure(root));
    }
  }

  static String lossFor(Throwable cause) {
    return String.format(
        Locale.ROOT,
        "lost its connection (%s); it may have crashed or been killed",
        Addresses.reason(cause));
  }

  @Override
  public void channelInactive(ChannelHandlerContext context) {
    inbound.afterAll(this::lostSocket);
  }

  /** Waits for all sockets to close, because the others may still hold the last messages of a peer that has exited. */
  void lostSocket() {
    breaking = true;
    if (!wire.channel.isActive() && !stripes.isAnyActive()) {
      end(Ending.BROKEN, lossReason);
    }
  }

  void forgetRate() {
    wire.forgetRate();
    stripes.open().forEach(stripe -> stripe.wire.forgetRate());
  }

  void abandon() {
    end(Ending.DROPPED, ABANDONED);
  }

  private void end(Ending ending, String reason) {
    if (ended) {
      return;
    }
    ended = true;
    outflow.discard();
    inbound.discard();
    deframer.discard();
    reassembly.discard();
    stripes.discard();
    wire.hangUp();
    if (listener != null) {
      listener.closed(ending, reason);
    }
    transport.ended(token);
  }
}
