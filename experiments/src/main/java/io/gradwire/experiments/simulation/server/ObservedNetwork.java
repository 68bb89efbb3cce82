package io.gradwire.experiments.simulation.server;

import io.gradwire.experiments.simulation.world.SimProcess;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.server.internal.wire.ServerReply;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import io.netty.buffer.ByteBuf;

/**
 * Wraps a simulated client's network, and reports each incoming message other than a wait notice,
 * as a sign of progress.
 */
record ObservedNetwork(SimProcess process, Runnable onMessage) implements ProtocolEnvironment {
  @Override
  public void dial(
      HostPort address, ExpectedPeer expectedPeer, byte[] hello, Connection.Listener listener) {
    process.dial(
        address,
        expectedPeer,
        hello,
        new Connection.Listener() {
          @Override
          public void opened(Connection connection) {
            listener.opened(connection);
          }

          @Override
          public void received(InboundMessage message) {
            if (!isNotice(message.bytes().duplicate())) {
              onMessage.run();
            }
            listener.received(message);
          }

          @Override
          public void closed(CloseReason closeReason, String reason) {
            listener.closed(closeReason, reason);
          }
        });
  }

  private static boolean isNotice(ByteBuf message) {
    return message.getByte(message.readerIndex()) != ChunkedMessage.CONTINUATION
        && ServerReply.read(new WireReader(message)) instanceof ServerReply.Attachment attachment
        && attachment.kind() == ServerReply.AttachmentKind.NOTICE;
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return process.allocate(bytes);
  }

  @Override
  public long nowNs() {
    return process.nowNs();
  }

  @Override
  public double randomFraction() {
    return process.randomFraction();
  }

  @Override
  public long newIncarnation() {
    return process.newIncarnation();
  }

  @Override
  public long bytesSent() {
    return process.bytesSent();
  }

  @Override
  public long bytesReceived() {
    return process.bytesReceived();
  }
}
