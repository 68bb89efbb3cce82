package io.gradwire.server;

import static java.util.Objects.requireNonNull;

import io.gradwire.EndpointBuilder;
import io.gradwire.compress.CheckpointException;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.server.internal.handler.ServerLimits;
import io.gradwire.server.internal.runtime.DefaultParameterServer;
import io.gradwire.server.internal.state.ClientTable;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * A parameter server that runs in this JVM. It holds one range of each tensor that its clients
 * create, and does not communicate with the other servers. Any thread may use it. Do not implement
 * this interface; later versions add methods.
 */
public interface ParameterServer extends AutoCloseable {
  static Builder builder() {
    return new Builder();
  }

  /** The port that the server listens on. */
  int port();

  /** The total number of bytes that the server has written to its sockets. */
  long bytesSent();

  /** The total number of bytes that the server has read from its sockets. */
  long bytesReceived();

  /**
   * Returns a future that completes when the server has closed, and completes exceptionally if the
   * server stops on an error. For example, the server stops rather than acknowledge a push that it
   * could not write to disk.
   */
  CompletableFuture<Void> stopped();

  /**
   * Stops the server and releases its threads, port and state folder. Clients keep redialling, and
   * resume if another server is started on the same address and folder.
   */
  @Override
  void close();

  /** Configures a server. */
  final class Builder extends EndpointBuilder<Builder> {
    private int tensors = 1024;
    private int clients = 4096;

    // These two leave the rest of the heap as headroom for the garbage collector.
    private long bytes = Runtime.getRuntime().maxMemory() / 2;
    private long bufferBytes = Math.min(Runtime.getRuntime().maxMemory() / 8, 1L << 30);

    private @Nullable Path state;

    private Builder() {}

    private static long atLeast(long minimum, String setting, long value) {
      if (value < minimum) {
        throw new IllegalArgumentException(
            setting + " is " + value + "; it must be " + minimum + " or more");
      }
      return value;
    }

    /**
     * {@code GRADWIRE_BIND}: the address to listen on, as {@code host}, {@code host:port} or {@code
     * :port}. The defaults are loopback and any free port.
     */
    public Builder bind(String address) {
      return set(SettingKey.BIND.key(), address);
    }

    /**
     * Stores every acknowledged push in this folder, and recovers the tensors that are already
     * there. Each server needs its own folder. Without one, the tensors are lost when the server
     * stops.
     */
    public Builder state(Path folder) {
      state = requireNonNull(folder, "folder");
      return this;
    }

    /** The maximum number of tensors. The default is 1,024. */
    public Builder maxTensors(int count) {
      tensors = (int) atLeast(1, "maxTensors", count);
      return this;
    }

    /**
     * The maximum memory for tensors. The default is half of the heap. A tensor's range counts as 8
     * to 10 times its size in fp32, plus 1 MiB.
     */
    public Builder maxBytes(long limit) {
      bytes = atLeast(1, "maxBytes", limit);
      return this;
    }

    /**
     * The maximum number of connected clients, counting a client once for each tensor that it has
     * open. The default is 4,096.
     *
     * <p>While the server or a link lags, each client's messages take up to 2 MiB of direct memory,
     * and up to 6 MiB for 16 of the clients. Allow for that in {@code -XX:MaxDirectMemorySize} if
     * pushes or pulls are that large.
     */
    public Builder maxClients(int count) {
      clients = (int) atLeast(1, "maxClients", count);
      return this;
    }

    /**
     * The memory for pushes that are arriving or waiting for their round. Pushes that do not fit
     * wait in temporary files. The default is an eighth of the heap, up to 1 GiB.
     */
    public Builder bufferBytes(long limit) {
      bufferBytes = atLeast(0, "bufferBytes", limit);
      return this;
    }

    /**
     * Recovers the tensors in the state folder, if there is one, and starts listening.
     *
     * @throws IllegalArgumentException if a setting is malformed
     * @throws UncheckedIOException if the port is taken, or the folder is unusable or in use by
     *     another server
     * @throws CheckpointException if the state is damaged or in a newer format; no data has been
     *     discarded
     * @throws IllegalStateException if the saved tensors exceed the server's limits
     */
    public ParameterServer start() {
      WorkerSettings settings =
          WorkerSettings.readWithoutGroup(System.getenv(), SettingKey.index(variables()));
      long peerTimeoutNs = settings.transport().peerTimeout().toNanos();
      return new DefaultParameterServer(
          settings,
          settings.bind().withDefaults("127.0.0.1", 0),
          state,
          new ServerLimits(tensors, bytes, clients, ClientTable.MAX_ROWS, peerTimeoutNs),
          bufferBytes,
          ChannelProvider.tcp());
    }
  }
}
