package io.gradwire.cli;

import io.gradwire.internal.membership.Coordinator;
import io.gradwire.internal.membership.CoordinatorServer;
import io.gradwire.internal.membership.Journal;
import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;

/** A separate coordinator in this process, on a transport of its own. */
record ListeningCoordinator(CoordinatorServer server, Transport transport)
    implements AutoCloseable {
  /** Takes the job's name and the peer timeout from {@code like}, but emulates no link. */
  static ListeningCoordinator open(
      Endpoint where, TransportSettings like, Journal journal, boolean logs) {
    InetSocketAddress address = resolve(where);
    Coordinator coordinator = Coordinator.separate(journal);
    Transport transport =
        new NettyTransport(
            new TransportSettings(like.job(), like.peerTimeout(), Settings.MAX_SIZE, null),
            Medium.tcp());
    try {
      return new ListeningCoordinator(
          new CoordinatorServer(coordinator, like.job(), transport, address, logs), transport);
    } catch (UncheckedIOException e) {
      transport.close();
      throw Ports.withRemedy(e);
    }
  }

  private static InetSocketAddress resolve(Endpoint where) {
    try {
      return where.resolve();
    } catch (UnknownHostException e) {
      throw new IllegalArgumentException(
          "the host \"" + where.host() + "\" does not resolve; give an address of this machine", e);
    }
  }

  @Override
  public void close() {
    transport.close();
  }
}
