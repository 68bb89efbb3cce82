package io.gradwire.testkit.internal.server;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.Network;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.testkit.internal.world.Host;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Ending;
import io.gradwire.transport.internal.Parcel;
import io.gradwire.transport.internal.trust.Party;
import io.netty.buffer.ByteBuf;

/** Wraps a simulated client's network, and reports each incoming message other than a wait notice, as a sign of progress. */
record Wiretap(Host host, Runnable heard) implements Network {
  @Override
  public void dial(Endpoint address, Party party, byte[] greeting, Connection.Listener listener) {
    host.dial(
        address,
        party,
        greeting,
        new Connection.Listener() {
          @Override
          public void opened(Connection connection) {
            listener.opened(connection);
          }

          @Override
          public void received(Parcel parcel) {
            if (!isNotice(parcel.bytes().duplicate())) {
              heard.run();
            }
            listener.received(parcel);
          }

          @Override
          public void closed(Ending ending, String reason) {
            listener.closed(ending, reason);
          }
        });
  }

  private static boolean isNotice(ByteBuf message) {
    return message.getByte(message.readerIndex()) != Envelope.MORE
        && Reply.read(new Fields(message)) instanceof Reply.Enclosure enclosure
        && enclosure.kind() == Reply.Kind.NOTICE;
  }

  @Override
  public ByteBuf allocate(int bytes) {
    return host.allocate(bytes);
  }

  @Override
  public long nowNs() {
    return host.nowNs();
  }

  @Override
  public long newIncarnation() {
    return host.newIncarnation();
  }

  @Override
  public long bytesSent() {
    return host.bytesSent();
  }

  @Override
  public long bytesReceived() {
    return host.bytesReceived();
  }
}
