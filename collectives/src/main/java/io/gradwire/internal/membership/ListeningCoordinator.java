package io.gradwire.internal.membership;

import io.gradwire.internal.settings.Settings;
import io.gradwire.transport.internal.Site;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;

/** A separate coordinator that runs in this process, on its own transport. */
public record ListeningCoordinator(CoordinatorServer server, Transport transport)
    implements AutoCloseable {
  /**
   * Takes the job's name, the peer timeout and the keys from {@code like}, but emulates no link.
   * @throws UncheckedIOException if the port is in use
   */
  public static ListeningCoordinator open(
      InetSocketAddress address, TransportSettings like, Journal journal, boolean logs) {
    Coordinator coordinator = Coordinator.separate(journal);
    Transport transport =
        new NettyTransport(
            like.withPeers(Settings.MAX_SIZE).withLink(null, Site.NONE), Medium.tcp());
    try {
      return new ListeningCoordinator(
          new CoordinatorServer(coordinator, like.job(), transport, address, logs), transport);
    } catch (RuntimeException e) {
      transport.close();
      throw e;
    }
  }

  @Override
  public void close() {
    transport.close();
  }
}
