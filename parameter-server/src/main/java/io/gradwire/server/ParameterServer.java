package io.gradwire.server;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.settings.Variable;
import io.gradwire.server.internal.run.Capacity;
import io.gradwire.server.internal.run.RunningServer;
import io.gradwire.transport.internal.netty.Medium;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.EnumMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * A parameter server in this JVM. It holds one range of each tensor that its clients create, and
 * knows nothing of the other servers. Any thread may use it. Do not implement it; later versions
 * add methods.
 */
public interface ParameterServer extends AutoCloseable {
  static Builder builder() {
    return new Builder();
  }

  /** The port that it listens on. */
  int port();

  /** All that it has written to its sockets. */
  long bytesSent();

  /** All that it has read from them. */
  long bytesReceived();

  /**
   * Completes when it has closed, or with the cause if it stopped by itself, as it does rather than
   * acknowledge a push that its disk did not take.
   */
  CompletableFuture<Void> stopped();

  /**
   * Frees its threads, port and folder. Clients dial on, and resume with a server that is started
   * on the same state.
   */
  @Override
  void close();

  /** Settings. Those with an environment variable come from it unless they are given here. */
  final class Builder {
    private final Map<Variable, String> given = new EnumMap<>(Variable.class);
    private final Capacity usual = Capacity.usual();
    private int tensors = usual.tensors();
    private long bytes = usual.bytes();
    private int clients = usual.clients();
    private long bufferBytes = usual.bufferBytes();
    private @Nullable Path state;

    private Builder() {}

    private Builder set(Variable variable, Object value) {
      given.put(variable, variable.spell(value));
      return this;
    }

    private static long atLeast(long least, String setting, long value) {
      if (value < least) {
        throw new IllegalArgumentException(
            setting + " is " + value + "; it must be " + least + " or more");
      }
      return value;
    }

    /**
     * {@code GRADWIRE_BIND}: {@code host}, {@code host:port} or {@code :port}. The host is loopback
     * unless given, and the port any.
     */
    public Builder bind(String address) {
      return set(Variable.BIND, address);
    }

    /**
     * Keeps every acknowledged push in a folder of this server's own, and starts from what is
     * there. Without it the tensors end with the server.
     */
    public Builder state(Path folder) {
      state = requireNonNull(folder, "folder");
      return this;
    }

    /** The most tensors; 1,024. */
    public Builder maxTensors(int count) {
      tensors = (int) atLeast(1, "maxTensors", count);
      return this;
    }

    /**
     * The most memory for tensors; half of the heap. A range counts as 8 to 10 times its values in
     * fp32, and 1 MiB.
     */
    public Builder maxBytes(long limit) {
      bytes = atLeast(1, "maxBytes", limit);
      return this;
    }

    /**
     * The most clients at once, of which each counts once for each tensor that it has open; 4,096.
     * While the server or a link lags, a client's messages take up to 2 MiB of direct memory, and
     * those of 16 clients up to 6 MiB. Leave that much under {@code -XX:MaxDirectMemorySize} if
     * pushes or pulls are that large.
     */
    public Builder maxClients(int count) {
      clients = (int) atLeast(1, "maxClients", count);
      return this;
    }

    /**
     * The memory for pushes that are coming in or waiting for their round; an eighth of the heap,
     * up to 1 GiB. The rest wait in files.
     */
    public Builder bufferBytes(long limit) {
      bufferBytes = atLeast(0, "bufferBytes", limit);
      return this;
    }

    /** {@code GRADWIRE_JOB}: only clients of the same job connect. */
    public Builder job(String name) {
      return set(Variable.JOB, name);
    }

    /**
     * {@code GRADWIRE_PEER_TIMEOUT}: how long a worker may send nothing at all before the others go
     * on without it; 30 s.
     */
    public Builder peerTimeout(Duration timeout) {
      return set(Variable.PEER_TIMEOUT, timeout);
    }

    /** {@code GRADWIRE_SECRET}: see {@link io.gradwire.Communicator.Builder#secret}. */
    public Builder secret(String secret) {
      return set(Variable.SECRET, secret);
    }

    /** {@code GRADWIRE_KEY_FILE}: this server's own key, in place of a shared secret. */
    public Builder keyFile(Path file) {
      return set(Variable.KEY_FILE, file);
    }

    /** {@code GRADWIRE_ALLOW_FILE}: the keys of its clients. The file may change at any time. */
    public Builder allowFile(Path file) {
      return set(Variable.ALLOW_FILE, file);
    }

    /** {@code GRADWIRE_INSECURE}: lets it go beyond loopback with neither a secret nor a key. */
    public Builder insecure(boolean insecure) {
      return set(Variable.INSECURE, insecure);
    }

    /** {@code GRADWIRE_LINK}: emulates this server's link, such as {@code 100mbit,50ms}. */
    public Builder link(String link) {
      return set(Variable.LINK, link);
    }

    /**
     * Takes up the state, if there is any, and then listens.
     *
     * @throws IllegalArgumentException if a setting is malformed
     * @throws UncheckedIOException if the port is taken, or the folder is unusable or another
     *     server's
     * @throws CheckpointException if the state is damaged or too new; nothing has been dropped
     * @throws IllegalStateException if the state is beyond the limits
     */
    public ParameterServer start() {
      Settings settings = Settings.readAlone(System.getenv(), given);
      return new RunningServer(
          settings,
          settings.bind().or("127.0.0.1", 0),
          state,
          new Capacity(tensors, bytes, clients, bufferBytes),
          Medium.tcp());
    }
  }
}
