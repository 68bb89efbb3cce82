package io.gradwire.server.internal.runtime;

import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.server.ParameterServer;
import io.gradwire.server.internal.handler.ServerLimits;
import io.gradwire.server.internal.handler.ServerStateMachine;
import io.gradwire.server.internal.store.RequestBodyPool;
import io.gradwire.server.internal.store.ServerFolderStorage;
import io.gradwire.server.internal.store.ServerStorage;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.runner.ProtocolThread;
import io.gradwire.transport.internal.trust.PeerRole;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The implementation of {@link ParameterServer}. It connects a {@link ServerStateMachine} to a
 * listening transport, the disk and a protocol thread.
 */
public final class DefaultParameterServer implements ParameterServer {
  private static final Logger LOG = LoggerFactory.getLogger(DefaultParameterServer.class);

  /**
   * The peer count from which the transport sizes its flow-control windows. This one gives 4 MiB
   * each.
   */
  private static final int WINDOW_PEER_COUNT = 4;

  /**
   * Further clients get a window of 1 MiB, because all windows fill up with direct memory when the
   * server lags.
   */
  private static final int LARGE_WINDOW_CLIENTS = 16;

  private final Transport transport;
  private final ServerProtocolEnvironment environment;
  private final CompletableFuture<Void> stopped = new CompletableFuture<>();
  private final int port;

  public DefaultParameterServer(
      WorkerSettings settings,
      HostPort bind,
      @Nullable Path state,
      ServerLimits limits,
      long bufferBytes,
      ChannelProvider channelProvider) {
    InetSocketAddress address = resolve(bind);
    transport =
        new NettyTransport(settings.transport().withPeers(WINDOW_PEER_COUNT), channelProvider);
    environment = new ServerProtocolEnvironment(transport);
    ServerStorage storage = null;
    ServerStateMachine protocol = null;
    try {
      storage = state == null ? null : new ServerFolderStorage(state);
      Path spillFolder = state == null ? Path.of(System.getProperty("java.io.tmpdir")) : state;
      protocol =
          new ServerStateMachine(
              environment,
              limits,
              storage,
              // Leave half of the free space for the log, since a failed log write stops the
              // server.
              new RequestBodyPool(
                  bufferBytes, spillFolder.toFile().getUsableSpace() / 2, spillFolder),
              settings.kernels());
      port =
          transport.listen(address, serverAcceptor(environment.wrapAcceptor(protocol))).getPort();
    } catch (RuntimeException | Error e) {
      transport.close();
      if (protocol != null) {
        protocol.close();
      }
      if (storage != null) {
        storage.close();
      }
      throw e;
    }
    environment.start("gradwire-server", new ServerHandler(protocol, storage));
  }

  private static InetSocketAddress resolve(HostPort bind) {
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

  private static Transport.Acceptor serverAcceptor(Transport.Acceptor acceptor) {
    return new Transport.Acceptor() {
      @Override
      public Connection.Listener accepted(Connection connection, byte[] hello) {
        return acceptor.accepted(connection, hello);
      }

      @Override
      public PeerRole role() {
        return PeerRole.SERVER;
      }

      @Override
      public int maxFullWindowConnections() {
        return LARGE_WINDOW_CLIENTS;
      }

      @Override
      public void refused(String reason) {
        LOG.warn("Turned away {}", reason);
      }
    };
  }

  private final class ServerHandler implements ProtocolThread.Handler {
    private final ServerStateMachine protocol;
    private final @Nullable ServerStorage storage;

    ServerHandler(ServerStateMachine protocol, @Nullable ServerStorage storage) {
      this.protocol = protocol;
      this.storage = storage;
    }

    @Override
    public void react() {
      protocol.react();
    }

    @Override
    public void tick() {
      protocol.tick();
    }

    @Override
    public void stopped(@Nullable Throwable cause) {
      try (storage) {
        protocol.close();
      } finally {
        transport.close();
        if (cause == null) {
          stopped.complete(null);
        } else {
          LOG.error("The server has stopped: {}", ErrorText.reason(cause));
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
    environment.stop();
  }
}
