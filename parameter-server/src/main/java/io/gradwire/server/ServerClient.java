package io.gradwire.server;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.settings.SettingKey;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.server.internal.runtime.DefaultServerClient;
import io.gradwire.transport.internal.netty.ChannelProvider;
import java.nio.file.Path;
import java.time.Duration;
import java.util.EnumMap;
import java.util.Map;

/**
 * A process's client for the parameter servers. It only dials out, and listens on no port. Any
 * thread may use it. Do not implement this interface; later versions add methods.
 *
 * <pre>{@code
 * try (ServerClient client = ServerClient.fromEnvironment();
 *     ServerTensor model = client.init("model", layout, weights, options)) {
 *   model.pull(weights);
 *   while (training) {
 *     model.pushPull(gradientAt(weights), examples, weights);
 *   }
 * }
 * }</pre>
 */
public interface ServerClient extends AutoCloseable {
  /** Creates a client for the servers that {@code GRADWIRE_SERVERS} lists. */
  static ServerClient fromEnvironment() {
    return builder().build();
  }

  static Builder builder() {
    return new Builder();
  }

  /**
   * Like {@link #init(String, Layout, Tensor, TensorOptions)}, with zeros as the initial values.
   */
  ServerTensor init(String name, Layout layout, TensorOptions options);

  /**
   * Opens a tensor, and creates it if it does not exist. Each server holds one range of the tensor.
   * If several clients call this, the servers take the values of only one, so pull before training.
   *
   * @param name 1 to 200 characters
   * @param values the initial values, which are only read, and only during this call
   * @throws MismatchException if the tensor exists with another layout or other options
   * @throws NonFiniteException if a value that is not frozen is NaN, infinite or beyond 1e24
   * @throws IllegalStateException if a server is at one of its limits
   * @throws GroupLostException if a server cannot be reached within the join timeout
   */
  ServerTensor init(String name, Layout layout, Tensor values, TensorOptions options);

  /**
   * Opens an existing tensor, with the layout and options that it was created with.
   *
   * @throws IllegalArgumentException if no tensor has that name
   */
  ServerTensor open(String name);

  /**
   * Removes a tensor from the servers and their disks, if it exists. Calls by clients that have it
   * open then fail.
   */
  void delete(String name);

  /** The total number of bytes that this client has written to its sockets. */
  long bytesSent();

  /** The total number of bytes that this client has read from its sockets. */
  long bytesReceived();

  /**
   * Closes this client's tensors, and releases its threads and buffers. Another thread may call
   * this to end a blocked call.
   */
  @Override
  void close();

  /**
   * Configures a client. A setting that is not set here comes from its environment variable, or
   * else has its default.
   */
  final class Builder {
    private final Map<SettingKey, String> overrides = new EnumMap<>(SettingKey.class);

    private Builder() {}

    private Builder set(SettingKey settingKey, Object value) {
      overrides.put(settingKey, settingKey.format(value));
      return this;
    }

    /**
     * {@code GRADWIRE_SERVERS}: {@code host:port,host:port}, in the same order for every client.
     */
    public Builder servers(String addresses) {
      return set(SettingKey.SERVERS, addresses);
    }

    /**
     * {@code RANK}: identifies this worker in receipts and errors, and sets its position in a
     * round's sum. The default is 0. Several clients may have the same rank.
     */
    public Builder rank(int rank) {
      return set(SettingKey.RANK, rank);
    }

    /** {@code GRADWIRE_JOB}: the job's name, which must match the servers'. */
    public Builder job(String name) {
      return set(SettingKey.JOB, name);
    }

    /**
     * {@code GRADWIRE_PEER_TIMEOUT}: how long a server may be silent before the client redials it.
     * The default is 30 s.
     */
    public Builder peerTimeout(Duration timeout) {
      return set(SettingKey.PEER_TIMEOUT, timeout);
    }

    /** {@code GRADWIRE_CALL_TIMEOUT}: how long one call may take. The default is 30 minutes. */
    public Builder callTimeout(Duration timeout) {
      return set(SettingKey.CALL_TIMEOUT, timeout);
    }

    /**
     * {@code GRADWIRE_JOIN_TIMEOUT}: how long to wait for a server to start or restart, and for the
     * initial workers to arrive. The default is 5 minutes, or the call timeout if that is shorter.
     */
    public Builder joinTimeout(Duration timeout) {
      return set(SettingKey.JOIN_TIMEOUT, timeout);
    }

    /** {@code GRADWIRE_SECRET}: see {@link io.gradwire.Communicator.Builder#secret}. */
    public Builder secret(String secret) {
      return set(SettingKey.SECRET, secret);
    }

    /** {@code GRADWIRE_KEY_FILE}: this client's own key, in place of a shared secret. */
    public Builder keyFile(Path file) {
      return set(SettingKey.KEY_FILE, file);
    }

    /**
     * {@code GRADWIRE_ALLOW_FILE}: the keys of the servers that this client trusts. The file may
     * change at any time.
     */
    public Builder allowFile(Path file) {
      return set(SettingKey.ALLOW_FILE, file);
    }

    /**
     * {@code GRADWIRE_INSECURE}: lets the client connect beyond loopback without a secret or a key.
     */
    public Builder insecure(boolean insecure) {
      return set(SettingKey.INSECURE, insecure);
    }

    /** {@code GRADWIRE_LINK}: emulates this client's link, such as {@code 100mbit,50ms}. */
    public Builder link(String link) {
      return set(SettingKey.LINK, link);
    }

    /**
     * Creates the client, which connects only when a tensor is opened or deleted.
     *
     * @throws IllegalArgumentException if a setting is missing or malformed
     */
    public ServerClient build() {
      return DefaultServerClient.of(
          WorkerSettings.readWithoutGroup(System.getenv(), overrides), ChannelProvider.tcp());
    }
  }
}
