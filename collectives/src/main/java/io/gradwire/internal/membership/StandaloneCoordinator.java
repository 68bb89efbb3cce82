package io.gradwire.internal.membership;

import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.Site;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;

/** A separate coordinator that runs in this process, on its own transport. */
public record StandaloneCoordinator(CoordinatorServer server, Transport transport)
    implements AutoCloseable {
  /**
   * Takes the job's name, the peer timeout and the keys from {@code settings}, but emulates no
   * link.
   *
   * @throws UncheckedIOException if the port is in use
   */
  public static StandaloneCoordinator open(
      InetSocketAddress address, TransportSettings settings, ViewStore store, boolean logsMembers) {
    Coordinator coordinator = Coordinator.standalone(store);
    Transport transport =
        new NettyTransport(
            settings.withPeers(WorkerSettings.MAX_SIZE).withLink(null, Site.NONE),
            ChannelProvider.tcp());
    try {
      return new StandaloneCoordinator(
          new CoordinatorServer(coordinator, settings.job(), transport, address, logsMembers),
          transport);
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
