package io.gradwire.server.internal.run;

import io.gradwire.internal.settings.Endpoint;
import io.gradwire.internal.settings.Settings;
import io.gradwire.server.ParameterServer;
import io.gradwire.server.internal.serve.Limits;
import io.gradwire.server.internal.serve.Service;
import io.gradwire.server.internal.state.Roll;
import io.gradwire.server.internal.store.FolderStore;
import io.gradwire.server.internal.store.Spool;
import io.gradwire.server.internal.store.Store;
import io.gradwire.transport.internal.Addresses;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.Medium;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.trust.Role;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The implementation of {@link ParameterServer}. It connects a {@link Service} to a listening transport, the disk and a protocol thread. */
public final class RunningServer implements ParameterServer {
  private static final Logger LOG = LoggerFactory.getLogger(RunningServer.class);

  /** The peer count from which the transport sizes its flow-control windows. This one gives 4 MiB each. */
  private static final int WINDOW_SHARERS = 4;

  /** Further clients get a window of 1 MiB, because all windows fill up with direct memory when the server lags. */
  private static final int ROOMY_CLIENTS = 16;

  private final Transport transport;
  private final Loop loop;
  private final CompletableFuture<Void> stopped = new CompletableFuture<>();
  private final int port;

  public RunningServer(
      Settings settings, Endpoint bind, @Nullable Path state, Capacity capacity, Medium medium) {
    TransportSettings own = settings.transport();
    InetSocketAddress address = resolve(bind);
    transport = new NettyTransport(own.withPeers(WINDOW_SHARERS), medium);
    loop = new Loop(transport);
    Store store = Store.NONE;
    Service service = null;
    try {
      store = state == null ? store : new FolderStore(state);
      Path spool = state == null ? Path.of(System.getProperty("java.io.tmpdir")) : state;
      service =
          new Service(
              loop,
              new Limits(
                  capacity.tensors(),
                  capacity.bytes(),
                  capacity.clients(),
                  Roll.MAX_ROWS,
                  own.peerTimeout().toNanos()),
              store,
              // Leave half of the free space for the log, since a failed log write stops the
              // server.
              new Spool(capacity.bufferBytes(), spool.toFile().getUsableSpace() / 2, spool),
              settings.kernels());
      port = transport.listen(address, door(loop.accepting(service))).getPort();
    } catch (RuntimeException | Error e) {
      transport.close();
      if (service != null) {
        service.close();
      }
      store.close();
      throw e;
    }
    loop.start("gradwire-server", new Serving(service, store));
  }

  private static InetSocketAddress resolve(Endpoint bind) {
    try {
      return bind.resolve();
    } catch (UnknownHostException e) {
      throw new IllegalArgumentException(
          "the address \""
              + bind.host()
              + "\" does not resolve; bind to an address of this machine",
          e);
    }
  }

  private static Transport.Acceptor door(Transport.Acceptor acceptor) {
    return new Transport.Acceptor() {
      @Override
      public Connection.Listener accepted(Connection connection, byte[] greeting) {
        return acceptor.accepted(connection, greeting);
      }

      @Override
      public Role role() {
        return Role.SERVER;
      }

      @Override
      public int roomyConnections() {
        return ROOMY_CLIENTS;
      }

      @Override
      public void refused(String reason) {
        LOG.warn("Turned away {}", reason.replace("this worker", "the server"));
      }
    };
  }

  private final class Serving implements Loop.Program {
    private final Service service;
    private final Store store;

    Serving(Service service, Store store) {
      this.service = service;
      this.store = store;
    }

    @Override
    public void react() {
      service.react();
    }

    @Override
    public void tick() {
      service.tick();
    }

    @Override
    public void stopped(@Nullable Throwable cause) {
      try (store) {
        service.close();
      } finally {
        transport.close();
        if (cause == null) {
          stopped.complete(null);
        } else {
          LOG.error("The server has stopped: {}", Addresses.reason(cause));
          stopped.completeExceptionally(cause);
        }
      }
    }
  }

  @Override
  public int port() {
    return port;
  }

  @Override
  public long bytesSent() {
    return transport.bytesSent();
  }

  @Override
  public long bytesReceived() {
    return transport.bytesReceived();
  }

  @Override
  public CompletableFuture<Void> stopped() {
    return stopped.copy();
  }

  @Override
  public void close() {
    loop.stop();
  }
}
