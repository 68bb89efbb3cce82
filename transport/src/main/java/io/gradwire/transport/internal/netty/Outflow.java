package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.pacing.Pacer;
import io.gradwire.transport.internal.wan.EmulatedLink;
import io.gradwire.transport.internal.wan.Lane;
import io.netty.buffer.ByteBuf;
import io.netty.channel.Channel;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/**
 * A connection's way out: it frames messages, and counts what goes. {@link #offer} and {@link
 * #discardMessages} are for any thread, and all else runs on the transport's.
 *
 * <pre>
 * offer -> outbox -> lane -> channel
 * </pre>
 */
@SuppressWarnings("FutureReturnValueIgnored") // A channel reports its failures to its handler.
final class Outflow {
  private final NettyTransport transport;
  private final Channel channel;
  private final Windows windows;
  private final Pulse pulse;
  private final Runnable onWritten;
  private final FirstWindow firstWindow;
  private final Pacer.Flow flow;
  private final Lane.Sink socket = new SocketSink();
  private final Queue<ByteBuf> outbox = new ConcurrentLinkedQueue<>();
  private volatile boolean crossesSites;
  private Lane lane = Lane.direct(socket);

  /** {@code onWritten} runs whenever the socket has taken some bytes. */
  Outflow(
      NettyTransport transport, Channel channel, Windows windows, Pulse pulse, Runnable onWritten) {
    this.transport = transport;
    this.channel = channel;
    this.windows = windows;
    this.pulse = pulse;
    this.onWritten = onWritten;
    firstWindow = new FirstWindow(channel, transport.medium().pacingSetAside());
    flow =
        transport.pacer().flow(new TcpValve(channel, transport.medium().pacingSetAside() != null));
  }

  private final class SocketSink implements Lane.Sink {
    @Override
    public void accept(ByteBuf bytes) {
      int count = bytes.readableBytes();
      transport.countSent(count);
      firstWindow.writing(count);
      flow.wrote(count);
      channel
          .write(bytes)
          .addListener(
              written -> {
                windows.queue(-count);
                onWritten.run();
              });
    }

    @Override
    public void flush() {
      firstWindow.flushed();
      channel.flush();
    }
  }

  void routeOver(EmulatedLink link) {
    lane = link.up().lane(socket);
  }

  void forgetRate() {
    firstWindow.restart();
  }

  void setCrossesSites(boolean crosses) {
    crossesSites = crosses;
  }

  private void countForSites(int bytes) {
    if (crossesSites) {
      transport.countSentToSites(bytes);
    }
  }

  /** Takes over a message, which waits for {@link #writeMessages}. */
  void offer(ByteBuf message) {
    int length = message.readableBytes();
    countForSites(Connection.FRAMING_BYTES + length);
    windows.spend(length);
    windows.queue(length);
    outbox.add(message);
  }

  boolean hasMessages() {
    return !outbox.isEmpty();
  }

  void writeMessages() {
    for (ByteBuf message = outbox.poll(); message != null; message = outbox.poll()) {
      write(header(FrameType.MESSAGE, message.readableBytes()));
      lane.push(message);
    }
    lane.flush();
  }

  void discardMessages() {
    for (ByteBuf message = outbox.poll(); message != null; message = outbox.poll()) {
      message.release();
    }
  }

  /** Writes a frame that has no body. */
  void writeEmpty(FrameType type) {
    writeNow(header(type, 0));
  }

  void writeCredit(int bytes) {
    writeNow(header(FrameType.CREDIT, Integer.BYTES).writeIntLE(bytes));
  }

  void writeHello(byte[] greeting) {
    ByteBuf bytes = transport.allocate(Hello.MAX_BYTES);
    TransportSettings settings = transport.settings();
    new Hello(
            windows.windowBytes(),
            pulse.wantedHeartbeatMs(),
            settings.job(),
            settings.site().name(),
            greeting)
        .write(bytes);
    writeNow(bytes);
  }

  private ByteBuf header(FrameType type, int length) {
    return transport
        .allocate(Connection.FRAMING_BYTES + Integer.BYTES)
        .writeIntLE(type.header(length));
  }

  private void write(ByteBuf bytes) {
    pulse.spoke();
    windows.queue(bytes.readableBytes());
    lane.push(bytes);
  }

  private void writeNow(ByteBuf bytes) {
    countForSites(bytes.readableBytes());
    write(bytes);
    lane.flush();
  }

  /** Frees all that has not gone. */
  void discard() {
    lane.discard();
    discardMessages();
  }
}
